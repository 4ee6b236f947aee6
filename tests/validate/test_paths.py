def test_released_modules_import_from_where_they_were():
    import bittrue.validate.run
    from bittrue.validate.compare import compare
    from bittrue.validate.evaluate import evaluate
    from bittrue.validate.evaluation import Evaluation
    from bittrue.validate.export import export
    from bittrue.validate.metrics import Tolerance
    from bittrue.validate.statistics import wilson
    from bittrue.validate.verify import verify

    from bittrue.validate import bench

    for thing in (bittrue.validate.run.run, bench.bench, compare, evaluate, export, Tolerance, verify):
        assert thing is getattr(bittrue, thing.__name__)
    assert Evaluation in evaluate.__annotations__["return"].__args__
    assert wilson(0, 1)[0] == 0
