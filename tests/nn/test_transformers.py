"""Our encoders against transformers', with the same weights."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers

import plait
from helpers import Operations, encoder_for, tokenizer_for, write
from plait import Direction, Encoder, Tokens
from plait.checks.encoder import gradients, random_rows
from plait.nn import attention, cpu_attention, packing

SIZES = {
    "vocab_size": 40,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "initializer_range": 0.2,
}
SPECIAL = dict.fromkeys(
    ["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0
)
PEERS = {
    "bert": lambda: transformers.BertConfig(**SIZES),
    "causal bert": lambda: transformers.BertConfig(**SIZES, is_decoder=True),
    "causal roberta": lambda: transformers.RobertaConfig(**SIZES, is_decoder=True),
    "mpnet": lambda: transformers.MPNetConfig(**SIZES),
    "modernbert": lambda: transformers.ModernBertConfig(**SIZES, **SPECIAL, local_attention=16),
}
LENGTHS = (150, 140, 9, 30, 30, 7, 1)  # past the local window, and in several groups


@pytest.mark.parametrize("kind", PEERS)
def test_outputs_and_gradients_match(kind):
    torch.manual_seed(0)
    peer = transformers.AutoModel.from_config(PEERS[kind]()).eval()
    for parameter in peer.parameters():  # so that norms and biases matter too
        parameter.data += 0.1 * torch.randn_like(parameter)
    peer.save_pretrained("peer")
    write("peer/tokenizer.json", tokenizer_for(["a"]).definition)
    ours = plait.load("peer", "cpu").model.encoder
    rows = random_rows(*LENGTHS)
    tokens = Tokens.pad(rows, segments=[[n > 4 for n in range(len(row))] for row in rows])
    assert len(attention.Packing(tokens, False, False).groups) > 1
    segments = {} if kind in ("modernbert", "mpnet") else {"token_type_ids": tokens.segments}
    expected, found = peer(tokens.ids, tokens.mask.long(), **segments), ours(tokens)
    pairs = [(found.sequence_output[tokens.mask], expected.last_hidden_state[tokens.mask])]
    pairs += [(found.pooled_output, expected.pooler_output)] if kind == "bert" else []
    for mine, theirs in pairs:
        torch.testing.assert_close(mine, theirs, atol=1e-4, rtol=0)
        direction = torch.randn_like(mine) / len(mine)
        (mine * direction).sum().backward(retain_graph=True)
        (theirs * direction).sum().backward(retain_graph=True)
    # Their gradients, saved as weights, come back under our names.
    for parameter in peer.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    peer.save_pretrained("peer")
    for name, theirs in plait.load("peer", "cpu").model.encoder.named_parameters():
        mine = ours.get_parameter(name).grad
        torch.testing.assert_close(
            torch.zeros_like(theirs) if mine is None else mine, theirs, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("name", ["bert", "modernbert", "mpnet"])
@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("least_scores", [0, 1 << 40])
@pytest.mark.parametrize("packs", [(), (1, 2, 4)])
def test_attention_written_out_for_dropout_equals_the_fused_kernel(
    name, direction, least_scores, packs, monkeypatch
):
    monkeypatch.setattr(cpu_attention, "LEAST_SCORES", least_scores)
    encoder = encoder_for(name, direction, dropout=0.0, attention_dropout=1e-9)  # drops nothing
    tokens, found = Tokens.pad(random_rows(*LENGTHS))._replace(packs=packs), []
    for training in (True, False):
        output = encoder.train(training)(tokens)
        found.append([output[:2], gradients(encoder, output.sequence_output.sin().mean())])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("lengths", [(300, 290, 131, 1), (200, 200)])
@pytest.mark.parametrize("window", [2, 16, 70])
@pytest.mark.parametrize("direction", Direction)
def test_local_attention_in_blocks_equals_one_whole_mask(direction, window, lengths, monkeypatch):
    encoder = encoder_for("modernbert", direction, local_window=window)
    tokens, found = Tokens.pad(random_rows(*lengths)), []
    for least in (8, 1000):
        monkeypatch.setattr(packing, "LEAST_BLOCK", least)
        output = encoder(tokens).sequence_output
        found.append([output, gradients(encoder, output.sin().mean())])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("direction", Direction)
def test_the_memory_of_local_attention_grows_with_the_length_alone(direction):
    encoder, largest = encoder_for("modernbert", direction), []
    for length in (1024, 4096):
        with Operations() as operations:
            encoder.pool(Tokens.pad(random_rows(length, length - 3))).sum().backward()
        largest.append(operations.largest)
    assert largest[1] <= 4.1 * largest[0]


@pytest.mark.parametrize("pooler", ["cls", "mean"])
def test_poolers(pooler):
    encoder, tokens = encoder_for("bert", pooler=pooler), Tokens.pad(random_rows(3, 6))
    hidden = encoder(tokens).sequence_output[0, :3]
    torch.testing.assert_close(
        encoder.pool(tokens)[0], hidden[0] if pooler == "cls" else hidden.mean(0)
    )


def test_linear_layers_see_real_tokens_only_and_the_last_only_those_asked_for():
    encoder, tokens, seen = encoder_for("bert"), Tokens.pad(random_rows(3, 20)), []
    for layer in encoder.layers:
        layer.expand.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    encoder.select(tokens, tokens.positions([[1], [2, 3]]))
    assert seen == [23, 3 + 2]


@pytest.mark.parametrize("least_scores", [0, 1 << 40])
def test_gradient_checkpointing_repeats_the_same_dropout(least_scores, monkeypatch):
    monkeypatch.setattr(cpu_attention, "LEAST_SCORES", least_scores)
    found = []
    for option in (False, True):
        encoder = encoder_for("bert", dropout=0.3, gradient_checkpointing=option).train()
        found.append(gradients(encoder, encoder.pool(Tokens.pad(random_rows(5, 9))).square().sum()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("fault", [None, "ignores the window", "has no gradient", "is gone"])
def test_the_private_attention_kernel_must_agree_with_the_public_one(fault, monkeypatch):
    def kernel(query, key, value, bounds, _, __, ___, rate, causal, debug, **reach):
        places = torch.arange(len(query))
        rows, behind = torch.bucketize(places, bounds, right=True), places[:, None] - places
        allowed = (rows[:, None] == rows) & ((behind >= 0) | (not causal))
        if reach and fault != "ignores the window":
            allowed &= behind.abs() <= reach["window_size_left"]
        key = key.detach() + 0 * key if fault == "has no gradient" else key
        inputs = (each.transpose(0, 1) for each in (query, key, value))
        return [F.scaled_dot_product_attention(*inputs, allowed).transpose(0, 1)]

    stand_in = None if fault == "is gone" else kernel
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", stand_in)
    with torch.inference_mode():
        agrees = attention.varlen_agrees.__wrapped__(torch.device("cpu"), torch.bfloat16)
    assert agrees == (fault is None)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bert", "modernbert"])
@pytest.mark.parametrize("direction", Direction)
def test_variable_length_attention_equals_the_plain_path(name, direction):
    plain = encoder_for(name, direction, hidden_size=128, dropout=0.0, attention="varlen")
    fast, tokens = copy.deepcopy(plain).cuda(), Tokens.pad(random_rows(*LENGTHS))
    device, towards = torch.device("cuda"), torch.randn(sum(LENGTHS), 128)
    expected = Encoder.select(plain, tokens, tokens.real).sequence_output
    with torch.autocast("cuda", torch.bfloat16):
        assert fast._can_use_varlen(tokens.to(device))
        found = fast.select(tokens.to(device), tokens.real.cuda()).sequence_output
    torch.testing.assert_close(found.cpu(), expected, atol=0.05, rtol=0.02)
    ours, theirs = (
        gradients(fast, (found * towards.cuda()).sum()),
        gradients(plain, (expected * towards).sum()),
    )
    for key in (f"layers.{depth}.projection.weight" for depth in (0, 1)):
        assert (ours[key].cpu() - theirs[key]).norm() < 0.03 * theirs[key].norm()


@pytest.mark.gpu
def test_variable_length_attention_keeps_its_dropout():
    tokens = Tokens.pad(random_rows(40, 9)).to(torch.device("cuda"))
    query = torch.zeros(49, 2, 64, device="cuda", dtype=torch.bfloat16)
    context = attention.attend(
        [query, query, query + 1], attention.Packing(tokens, False, True), 0.5, None
    )
    assert context.float().std() > 0.1
    assert context.float().mean().item() == pytest.approx(1, abs=0.08)
