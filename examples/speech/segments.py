"""Prints where a recording has speech, in seconds.

    python segments.py MODEL.btm FILE.wav

The model is a voice detector such as Silero's, compiled with --state and a recipe for recordings.
"""

import sys

import bittrue
from bittrue.data import open_dataset

ON, OFF = 0.5, 0.35  # speech starts at the first probability, and lasts down to the second
PAUSE, SHORTEST = 0.2, 0.25  # seconds: a shorter pause ends no segment, and a shorter segment is none


def segments(probabilities, frame_seconds):
    start = end = None
    for frame, probability in enumerate(probabilities):
        if probability >= (ON if start is None else OFF):
            start, end = frame if start is None else start, frame + 1
        elif start is not None and (frame + 1 - end) * frame_seconds >= PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def main(model, recording):
    runner = bittrue.Runner(model)
    recipe = runner.recipe and bittrue.Recipe.from_toml(runner.recipe)
    frames = open_dataset(recording, runner.inputs, recipe=recipe, stateful=True)
    if frames.frame_seconds is None or [output.nbytes for output in runner.outputs] != [4]:
        raise bittrue.BittrueError("give a recording, and a model with one probability for each frame.")
    probabilities = (runner.run(frame.feeds)[runner.outputs[0].name].item() for frame in frames)
    for start, end in segments(probabilities, frames.frame_seconds):
        if (end - start) * frames.frame_seconds >= SHORTEST:
            print(f"{start * frames.frame_seconds:.2f} {end * frames.frame_seconds:.2f}")


if __name__ == "__main__":
    try:
        if len(sys.argv) != 3:
            raise bittrue.BittrueError("usage: segments.py MODEL.btm FILE.wav")
        main(*sys.argv[1:])
    except bittrue.BittrueError as error:
        print("error:", error, file=sys.stderr)
        sys.exit(2)
