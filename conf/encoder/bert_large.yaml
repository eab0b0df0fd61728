defaults: [bert, _self_]
hidden_size: 1024
num_layers: 24
