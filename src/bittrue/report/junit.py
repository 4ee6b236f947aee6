"""JUnit XML, with a test for each tensor."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from bittrue.core.files import StrPath, refuse_overwrite, replacing
from bittrue.core.text import printable
from bittrue.evaluation.comparing import Comparison
from bittrue.evaluation.results import Verification


def write_junit(result: Comparison | Verification, path: StrPath) -> None:
    """Write JUnit XML for a result of `compare` or `verify`, with a test for each tensor."""
    parts = result.comparisons if isinstance(result, Verification) else [result]
    refuse_overwrite(path, *(name for part in parts for name in (part.actual, part.expected)))
    root = Element("testsuites")
    root.extend(map(_suite, parts))
    for failure in result.inherited if isinstance(result, Verification) else ():
        suite = SubElement(root, "testsuite", name="the build", tests="1", failures="1", skipped="0")
        SubElement(SubElement(suite, "testcase", name="accuracy"), "failure", message=printable(failure))
    ElementTree.indent(root)
    with replacing(path) as scratch:
        ElementTree.ElementTree(root).write(scratch, "utf-8", xml_declaration=True)


def _suite(comparison: Comparison) -> Element:
    name = printable(f"{comparison.actual} against {comparison.expected}")
    suite = Element("testsuite", name=name)
    for check in comparison.tensors:
        case = SubElement(suite, "testcase", classname=name, name=printable(check.name))
        if check.status != "PASS":
            excused = check.status == "ABSENT" and comparison.allow_absent
            SubElement(case, "skipped" if excused else "failure", message=printable(check.note))
    if not comparison.ok and not comparison.failures:
        case = SubElement(suite, "testcase", classname=name, name="tensors in common")
        SubElement(case, "failure", message=printable(comparison.verdict))
    for key, kind in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(key, str(len(suite.findall(kind))))
    return suite
