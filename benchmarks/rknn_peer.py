"""The RKNN engine's worker, but with RKNN's own quantizer. npu.py runs it on that toolkit's Python.

python rknn_peer.py rknn SERVE.py SAMPLES.txt
"""

import runpy
import sys

serve = runpy.run_path(sys.argv[2])


class OwnQuantizer(serve["Rknn"]):
    OPTIMIZATION = 3  # its default

    def build(self):
        return self.rknn.build(do_quantization=True, dataset=sys.argv[3])


serve["RUNTIMES"]["rknn"] = OwnQuantizer
serve["main"]()
