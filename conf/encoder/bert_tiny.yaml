defaults: [bert, _self_]
hidden_size: 128
num_layers: 2
