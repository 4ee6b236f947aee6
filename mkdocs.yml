site_name: bittrue
site_dir: build/site
use_directory_urls: false # so that it opens from disk
strict: true
theme:
  name: mkdocs
  highlightjs: false # which would come from a CDN
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Contents: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/deploy.md
      - guides/quantize.md
      - guides/compile.md
      - guides/evaluate.md
      - guides/compare.md
      - guides/targets.md
      - guides/tflite.md
      - guides/pytorch.md
      - guides/no-recipe.md
      - guides/detection.md
      - guides/pose.md
      - guides/masks.md
      - guides/text.md
      - guides/lengths.md
      - guides/streams.md
      - guides/own-task.md
      - guides/device.md
      - guides/microcontrollers.md
      - guides/npu.md
      - guides/engines.md
      - guides/vendors.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/c-api.md
      - reference/data.md
      - reference/recipes.md
      - reference/profiles.md
      - reference/verdict.md
      - reference/operators.md
      - reference/import.md
      - reference/tflite.md
      - reference/selections.md
      - reference/limits.md
      - reference/platforms.md
  - Specification:
      - spec/arithmetic.md
      - spec/preprocessing.md
      - spec/format.md
      - spec/remote-protocol.md
  - Measurements: measurements.md
  - Internals:
      - internals/architecture.md
      - internals/quantizer.md
      - internals/kernels.md
