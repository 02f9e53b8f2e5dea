"""A transformer's flash attention in the real commands, on the stand-in GPU, which emulates it."""

import shutil

import test_gpu
import tl
from test_gpu import gpu

pytestmark = test_gpu.pytestmark


def test_shards_resume_to_the_same_bits_unless_that_is_waived(small):
    words = [*small, "model={processor: transformer, window: 9}", "split.validate=null"]
    words += ["train={steps: 2, batch: 1, tile: 30, warmup: 0, checkpoint_every: 1}"]
    run = tl.run("train", *words, ranks=2, **gpu())
    assert run["shards"] == 2 and "bf16 on the GPU" in run["log"]
    shutil.copy(run["checkpoint"], "unbroken")
    again = ["train", "--resume", run["run_id"], "--step=1"]
    assert tl.same_tensors(tl.run(*again, ranks=2, **gpu())["checkpoint"], "unbroken")
    waived = tl.run(*again, "train.deterministic=false", ranks=2, **gpu())
    assert not tl.same_tensors(waived["checkpoint"], "unbroken")
