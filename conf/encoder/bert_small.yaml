defaults: [bert, _self_]
hidden_size: 512
num_layers: 4
