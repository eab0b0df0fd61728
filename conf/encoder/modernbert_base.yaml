defaults: [modernbert, _self_]
hidden_size: 768
num_layers: 22
