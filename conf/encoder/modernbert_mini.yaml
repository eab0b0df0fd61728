defaults: [modernbert, _self_]
hidden_size: 256
num_layers: 4
