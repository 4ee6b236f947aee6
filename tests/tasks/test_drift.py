import numpy as np

from bittrue.tasks.drift import drift_of


def holds(actual, expected):
    return drift_of("y", [(actual, expected)]).holds(25)


def test_small_errors_in_silence_pass_but_not_in_an_output_that_is_always_small():
    faint = np.full((100, 1), 1e-3, np.float32)
    assert not holds(2 * faint, faint)
    speech = np.ones((1, 1), np.float32)
    assert holds(np.concatenate([speech, 2 * faint]), np.concatenate([speech, faint]))


def test_int16_sound_is_judged_like_floats():
    sound = (8000 * np.sin(np.arange(400))).astype(np.int16).reshape(100, 4)
    assert holds(sound + 1, sound)
    assert not holds(sound // 2, sound)
