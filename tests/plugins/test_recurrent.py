import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from helpers import encoder_for
from plait import Direction, Tokens
from plait_plugins.encoders.recurrent import unroll


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("lengths", [(3, 3), (1, 3)])
@pytest.mark.parametrize("given_state", [False, True])
def test_the_cell_is_the_formula(activation, lengths, given_state):
    cell = encoder_for("basic_rnn", activation=activation).build_cell(4, 4)
    assert [
        name for name, each in cell.named_parameters() if each.requires_grad and not each.any()
    ] == ["bias_ih_l0"]
    bias = cell.bias_ih_l0.data.normal_()
    kernel = torch.cat([cell.weight_ih_l0, cell.weight_hh_l0], 1).T
    inputs, initial = torch.randn(2, 3, 4), torch.randn(2, 4) * given_state
    outputs, final = unroll(cell, inputs, lengths, initial if given_state else None)
    assert (outputs.shape, final.shape) == ((2, 3, 4), (2, 4))
    for row, length in enumerate(lengths):
        state = initial[row]
        for time in range(length):
            state = getattr(torch, activation)(
                torch.cat([inputs[row, time], state]) @ kernel + bias
            )
            torch.testing.assert_close(outputs[row, time], state)
        assert torch.equal(final[row], outputs[row, length - 1])


@pytest.mark.parametrize(("name", "kind"), [("basic_rnn", "RNN"), ("lstm", "LSTM"), ("gru", "GRU")])
def test_both_directions_equal_torchs_packed_layers(name, kind):
    encoder = encoder_for(name, Direction.BIDIRECTIONAL, num_layers=2)
    plain = getattr(torch.nn, kind)(32, 16, 2, batch_first=True, bidirectional=True)
    plain.load_state_dict(
        {
            key.replace("l0", f"l{depth}") + "_reverse" * side: value
            for depth, cells in enumerate(encoder.layers)
            for side, cell in enumerate(cells)
            for key, value in cell.state_dict().items()
        }
    )
    tokens = Tokens.pad([[5, 6], [7, 8, 9, 10], [11]])
    packed, final = plain(
        pack_padded_sequence(encoder.embedding(tokens.ids), tokens.lengths, True, False)
    )
    final = final[0] if name == "lstm" else final
    output = encoder(tokens)
    torch.testing.assert_close(output.sequence_output, pad_packed_sequence(packed, True)[0])
    torch.testing.assert_close(output.pooled_output, torch.cat([final[-2], final[-1]], 1))
