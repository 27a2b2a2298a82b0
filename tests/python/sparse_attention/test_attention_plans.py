"""Every plan of SparseAttention against a float64 masked attention. Forcing a plan proves that it ran."""

from functools import cache

import numpy as np
import pytest
from attention_layers import BFLOAT16, Layer, layouts_of

import opgraft

USUAL = Layer(rotary_pairs=16)
OTHER = Layer(heads=3, cache_heads=1, head_size=96, block=128, dtype=BFLOAT16, packed=True, layouts=3)
INTERLEAVED = Layer(heads=2, head_size=32, block=32, rotary_pairs=16, interleaved=True, packed=True, scale=-0.3)
FLOAT = Layer(heads=2, cache_heads=1, head_size=40, block=64, dtype=np.float32, rotary_pairs=8, interleaved=True)

# Each head size meets each block size. The other attributes take turns.
SWEEP = [
    Layer(
        heads=(4, 6, 20)[turn % 3],
        cache_heads=(4, 2, 1)[turn % 3],
        head_size=head_size,
        block=block,
        dtype=(np.float16, BFLOAT16)[turn // 3 % 2],
        packed=turn % 5 < 2,
        rotary_pairs=(head_size // 2, 0, 16, head_size // 2, 0)[turn % 5],
        interleaved=turn % 2 == 1,
    )
    for turn, (head_size, block) in enumerate(
        (size, block) for size in (64, 96, 128, 256) for block in (16, 32, 64, 128)
    )
]
SWEEP += [INTERLEAVED, Layer(head_size=80, block=64), Layer(head_size=128, block=64, scale=1.5)]
SWEEP += [Layer(head_size=size, block=64) for size in (16, 48, 112, 192)]


def on(device, *arguments):
    return pytest.param(device, *arguments, marks=[pytest.mark.gpu] if device == "cuda" else [])


every_plan = pytest.mark.parametrize(
    ("device", "plan"),
    [on("emulator", plan) for plan in ("plain", "mma", "decode")]
    + [on("cuda", plan) for plan in ("plain", "mma", "decode", "hopper")],
)


@cache
def grafted(layer, device, plan):
    if plan == "hopper" and opgraft._core.gpus()[0].architecture != 90:
        pytest.skip("needs a Hopper GPU")
    return layer.graft(device, plan)


def check(layer, device, plan, feeds):
    outputs = opgraft.run(grafted(layer, device, plan), feeds, device=device)
    layer.check(outputs, feeds)
    return outputs


@pytest.mark.parametrize(
    ("layer", "plan", "tokens", "lengths", "capacity"),
    [
        (USUAL, "plain", 35, [35, 18], 40),
        (USUAL, "mma", 70, [70, 17], 75),
        (USUAL, "mma", 20, [139], 139),
        (USUAL, "decode", 1, [1, 97, 0], 100),
        (USUAL, "decode", 11, [290], 300),
        (OTHER, "mma", 30, [200], 210),
        (OTHER, "decode", 1, [270], 400),
        (INTERLEAVED, "decode", 3, [2, 65], 70),
        (FLOAT, None, 9, [135, 4], 140),
    ],
    ids=str,
)
def test_in_the_emulator(layer, plan, tokens, lengths, capacity):
    check(layer, "emulator", plan, layer.feeds(tokens, lengths, capacity))


@pytest.mark.gpu
@pytest.mark.parametrize("plan", ["hopper", "decode", "mma", "plain"])
@pytest.mark.parametrize("layer", SWEEP, ids=str)
def test_on_the_gpu(layer, plan):
    calls = [(1, [1, 600, 257, 0], 600), (7, [131, 3], 140), (1, [70] * 70, 70)]
    if plan != "decode":
        calls = [(333, [333, 65, 192], 350), (70, [499, 134], 500), calls[1]]
    for tokens, lengths, capacity in calls:
        check(layer, "cuda", plan, layer.feeds(tokens, lengths, capacity))


@pytest.mark.gpu
@pytest.mark.parametrize("layer", [FLOAT, Layer(head_size=256, block=128, dtype=np.float32, packed=True)], ids=str)
def test_float32_on_the_gpu(layer):
    check(layer, "cuda", None, layer.feeds(150, [150, 77], 160))


@pytest.mark.gpu
def test_hopper_blocks_take_many_items():
    layer = Layer(heads=16, cache_heads=4, head_size=128, block=64, rotary_pairs=64, layouts=8)
    check(layer, "cuda", "hopper", layer.feeds(700, [700, 1, 450, 640, 699, 200, 0, 321], 700))


@every_plan
def test_a_row_with_no_blocks_gives_zeros(device, plan):
    mask = USUAL.random_mask(48, np.random.default_rng(1))
    mask[0, 2] = False
    output = check(USUAL, device, plan, USUAL.feeds(12, [40], 48, mask))["output"].reshape(12, 4, 64)
    assert not output[4:, ::2].any()
    assert output[:4].all(axis=2).any()

    nothing = USUAL.feeds(2, [40], 48, np.zeros_like(mask))
    assert not check(USUAL, device, plan, nothing)["output"].any()


@every_plan
def test_lists_may_be_unsorted_repeat_blocks_and_reach_past_the_diagonal(device, plan):
    feeds = USUAL.feeds(3, [50], 80)
    feeds["starts"] = np.array([[0, 0, 0, 3, 8, 8], [0, 1, 1, 2, 4, 4]], np.int32)
    feeds["blocks"] = np.array([[2, 4, 0, 3, 1, 4, 1, 0], [0, 3, 2, 0, -1, -1, -1, -1]], np.int32)
    check(USUAL, device, plan, feeds)


@every_plan
def test_a_context_of_several_windows(device, plan):
    """Kernels merge the lists 512 blocks at a time."""
    mask = np.zeros((2, 1030, 1030), bool)
    mask[0, -2:, [0, 511, 512, 1028]] = mask[1, -2:, [3, 511]] = True
    check(USUAL, device, plan, USUAL.feeds(2, [1029 * 16 + 1], 1029 * 16 + 5, mask))


@every_plan
def test_scores_that_keep_rising(device, plan):
    """Each piece of keys outgrows the one before by more than a float16 weight could hold."""
    feeds = USUAL.feeds(2, [200], 200, np.ones((2, 13, 13), bool))
    feeds["query"][..., 63::64] = 8
    feeds["past_key"][..., :198, 63] = np.arange(198)
    check(USUAL, device, plan, feeds)


@every_plan
def test_repeating_a_call_on_its_own_caches_changes_nothing(device, plan):
    feeds = USUAL.feeds(2, [33], 40)
    first = check(USUAL, device, plan, feeds)
    feeds |= {"past_key": first["present_key"], "past_value": first["present_value"]}
    for name, again in opgraft.run(grafted(USUAL, device, plan), feeds, device=device).items():
        assert again.tobytes() == first[name].tobytes()


@every_plan
def test_bad_data_is_an_error_and_no_stray_access(device, plan):
    feeds = USUAL.feeds(2, [40], 48, np.tril(np.ones((2, 3, 3), bool)))

    def changed(name, position, value):
        array = feeds[name].copy()
        array[position] = value
        return {name: array}

    short_starts, short_blocks = layouts_of(np.ones((2, 2, 2), bool))
    for change, message in [
        (changed("lengths", 0, 49), "the cache is full"),
        (changed("lengths", 0, 2**31 - 1), "the cache is full"),
        (changed("lengths", 0, -(2**31)), "is negative"),
        *((changed("blocks", (1, 4), block), "block index .* out of range") for block in (3, -1, 2**31 - 1)),
        *((changed("starts", (0, 3), end), "offset .* out of range") for end in (7, 2, -(2**31))),
        (changed("starts", (1, 2), -1), "offset .* out of range"),
        ({"starts": short_starts, "blocks": short_blocks}, "a layout with more rows"),
        ({name: feeds[name][:39] for name in ("cosines", "sines")}, "longer tables"),
    ]:
        with pytest.raises(opgraft.Error, match=f"attention.*{message}"):
            opgraft.run(grafted(USUAL, device, plan), feeds | change, device=device)
    check(USUAL, device, plan, feeds)


@pytest.mark.parametrize("device", [on("emulator"), on("cuda")])
def test_empty_calls(device):
    model = grafted(USUAL, device, None)
    assert opgraft.run(model, USUAL.feeds(20, [], 30), device=device)["output"].shape == (0, 20, 256)
    feeds = USUAL.feeds(0, [9], 30)
    np.testing.assert_array_equal(opgraft.run(model, feeds, device=device)["present_key"], feeds["past_key"])
    no_room = USUAL.feeds(20, [0], 0, np.ones((2, 1, 1), bool))
    assert not opgraft.run(model, no_room, device=device)["output"].any()
