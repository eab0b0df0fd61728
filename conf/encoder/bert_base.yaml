defaults: [bert, _self_]
hidden_size: 768
num_layers: 12
