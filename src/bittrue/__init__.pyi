from bittrue.api.bench import bench as bench
from bittrue.api.compare import compare as compare
from bittrue.api.compile import compile as compile
from bittrue.api.deploy import deploy as deploy
from bittrue.api.embed import embed as embed
from bittrue.api.estimate import estimate as estimate
from bittrue.api.evaluate import evaluate as evaluate
from bittrue.api.export import export as export
from bittrue.api.inspect import inspect as inspect
from bittrue.api.predict import predict as predict
from bittrue.api.preprocess import preprocess as preprocess
from bittrue.api.quantize import quantize as quantize
from bittrue.api.run import run as run
from bittrue.api.texts import embed_texts as embed_texts
from bittrue.api.texts import tokenize as tokenize
from bittrue.api.verify import verify as verify
from bittrue.core.errors import BittrueError as BittrueError
from bittrue.core.errors import NotFiniteError as NotFiniteError
from bittrue.core.errors import RunTimeoutError as RunTimeoutError
from bittrue.core.options import Tolerance as Tolerance
from bittrue.data import Recipe as Recipe
from bittrue.engines import Runner as Runner
from bittrue.engines import TensorInfo as TensorInfo
from bittrue.program import Artifact as Artifact
from bittrue.report.html import write_report as write_report
from bittrue.report.junit import write_junit as write_junit

__version__: str
