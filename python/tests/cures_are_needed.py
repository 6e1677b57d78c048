"""IREE still needs each cure: a test that passes on its pipeline fails once that cure alone is left out.

`make test-cures` runs this. When a release of IREE makes one of these fail, that cure can go.
"""

import pytest
from conftest import REPOSITORY

RANDOM = "test_random_programs.py::test_a_compiled_program_agrees_on_resident_arguments[ordinary-{}]"
WITNESSES = {
    "arguments": "test_arguments.py::test_an_argument_that_is_kept_stays_as_it_was",
    "bitcast": "witnesses.py::test_bitcast",
    "booleans": "test_math.py::test_the_sum_of_booleans_is_their_or",
    "branch_merge": RANDOM.format(1020),
    "broadcast": "test_math.py::test_a_broadcast_that_only_permutes",
    "complex_fill": "test_math.py::test_complex128_fills",
    "double_sum": "test_accuracy.py::test_long_sums_of_dynamic_shapes_add_up",
    "dynamic_loops": "witnesses.py::test_dynamic_loops",
    "dynamic_slice": "test_indexing.py::test_indices_of_every_type_are_clamped_or_dropped",
    "equal_products": "test_accuracy.py::test_equal_products_cancel",
    "float_to_integer": "test_math.py::test_conversion_to_integers_saturates",
    "fold_order": "test_reductions.py::test_a_function_that_is_not_associative_is_folded_in_order_from_its_start",
    "gather": "witnesses.py::test_gather",
    "interior_padding": "test_indexing.py::test_a_padding_of_a_padding",
    "long_sum": "test_reductions.py::test_narrow_floats_accumulate_in_f32",
    "loop_results": "witnesses.py::test_loop_results",
    "loop_starts": "test_loops.py::test_a_loop_runs_in_a_branch_that_is_kept_only_for_its_collectives",
    "map": "witnesses.py::test_map",
    "math": "test_math.py::test_complex_division_and_length_do_not_overflow",
    "narrow_rounding": "test_accuracy.py::test_narrow_floats_of_dynamic_shapes_are_rounded",
    "nested_padding": "test_indexing.py::test_paddings_of_a_computed_array_with_different_values",
    "reduce": "witnesses.py::test_reduce",
    "reduce_window": "witnesses.py::test_reduce_window",
    "reverse": "test_indexing.py::test_slices_that_feed_gathers_and_reversals",
    "scatter": "test_indexing.py::test_a_window_that_is_partly_outside_is_trimmed_by_the_spec_and_dropped_by_jax",
    "shared_buffers": "test_loops.py::test_an_update_reaches_no_other_name_for_its_buffer",
    "splat_operands": "witnesses.py::test_splat_operands",
    "tiny_floats": "witnesses.py::test_tiny_floats",
    "update_slice": "test_indexing.py::test_a_shift_in_place",
    "wide_fill": "test_indexing.py::test_paddings_keep_their_own_contents_and_values",
    "widening": "test_reductions.py::test_boolean_complex_and_unsigned_products",
}


def run_tests(run, tests, left_out="", **options):
    paths = [REPOSITORY / "python/tests/ops" / test for test in tests]
    variables = {"IREE_COLLECTIVES_CODEGEN": "iree", "IREE_COLLECTIVES_WITHOUT": left_out, "PROGRAMS": "0"}
    return run("pytest", "--quiet", "--exitfirst", "-pno:cacheprovider", *paths, variables=variables, **options)


def test_each_cure_has_a_witness_that_passes_with_it(run):
    files = (REPOSITORY / "compiler-plugin/src/legalize/cures").iterdir()
    assert {file.stem for file in files} == set(WITNESSES)
    run_tests(run, sorted(set(WITNESSES.values())), limit=1200)


@pytest.mark.parametrize("cure", WITNESSES)
def test_the_witness_fails_without_it(run, cure):
    done = run_tests(run, [WITNESSES[cure]], cure, succeeds=False)
    # A failed test, or a crash, and not pytest's own refusal.
    assert done.returncode == 1 or done.returncode < 0, done.stdout + done.stderr
