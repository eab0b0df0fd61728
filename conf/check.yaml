# What `plait check` pairs a plugin with. An encoder meets each of these tasks that it can serve.
tasks: [lm, mlm, classification]
encoder: [encoder=bert, encoder.hidden_size=64, encoder.num_layers=1]
