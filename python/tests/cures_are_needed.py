"""IREE still needs each cure: a test that passes on its pipeline fails once that cure alone is left out.

`make test-cures` runs this. When a release of IREE makes one of these fail, that cure can go.
"""

import pytest
from conftest import REPOSITORY

WITNESSES = {
    "arguments": "test_arguments.py::test_an_argument_that_is_kept_stays_as_it_was",
    "bitcast": "test_math.py::test_complex128_fills",
    "booleans": "test_math.py::test_the_sum_of_booleans_is_their_or",
    "branch_merge": "test_loops.py::test_a_branch_leaves_the_value_that_it_may_pass_on",
    "broadcast": "test_math.py::test_a_broadcast_that_only_permutes",
    "complex_fill": "test_math.py::test_complex128_fills",
    "convolution": "test_reductions.py::test_a_convolution_that_reverses_its_window",
    "dot": "test_reductions.py::test_boolean_complex_and_unsigned_products",
    "double_sum": "test_accuracy.py::test_long_sums_of_dynamic_shapes_add_up",
    "dynamic_loops": "test_loops.py::test_a_loop_on_dynamic_shapes_gives_its_own_buffer",
    "dynamic_slice": "test_indexing.py::test_indices_of_every_type_are_clamped_or_dropped",
    "float_to_integer": "test_math.py::test_conversion_to_integers_saturates",
    "gather": "test_indexing.py::test_slices_that_feed_gathers_and_reversals",
    "integer_power": "test_math.py::test_integer_powers_use_the_whole_exponent",
    "interior_padding": "test_indexing.py::test_a_padding_of_a_padding",
    "long_sum": "test_reductions.py::test_narrow_floats_accumulate_in_f32",
    "loop_fence": "test_random_programs.py::test_a_compiled_program_agrees_on_resident_arguments",
    "loop_results": "test_random_programs.py::test_a_compiled_program_agrees_on_resident_arguments",
    "map": "test_math.py::test_functions_inside_regions",
    "math": "test_math.py::test_complex_division_and_length_do_not_overflow",
    "narrow_rounding": "test_accuracy.py::test_narrow_floats_of_dynamic_shapes_are_rounded",
    "nested_padding": "test_indexing.py::test_paddings_of_a_computed_array_with_different_values",
    "reduce": "test_math.py::test_functions_inside_regions",
    "reduce_window": "test_reductions.py::test_gradients_of_overlapping_pools",
    "reverse": "test_indexing.py::test_slices_that_feed_gathers_and_reversals",
    "scan": "test_reductions.py::test_scans",
    "scatter": "test_indexing.py::test_a_window_that_is_partly_outside_is_trimmed_by_the_spec_and_dropped_by_jax",
    "shared_buffers": "test_loops.py::test_an_update_reaches_no_other_name_for_its_buffer",
    "single_element": "test_random_programs.py::test_a_compiled_program_agrees_on_resident_arguments",
    "sort": "test_reductions.py::test_sorts_at_the_size_of_a_vocabulary",
    "splat_operands": "test_random_programs.py::test_a_compiled_program_agrees_on_resident_arguments",
    "sub_byte": "test_math.py::test_integers_of_four_bits",
    "tiny_floats": "test_math.py::test_arithmetic_on_floats_of_eight_bits",
    "top_k": "test_reductions.py::test_ties_zeros_and_nan_are_ordered_as_in_jax",
    "update_slice": "test_indexing.py::test_a_shift_in_place",
    "wide_fill": "test_indexing.py::test_paddings_keep_their_own_contents_and_values",
    "widening": "test_reductions.py::test_boolean_complex_and_unsigned_products",
}
# It only has what the others share.
NO_CURE = {"regions"}


def run_tests(run, tests, left_out="", **options):
    paths = [REPOSITORY / "python/tests/ops" / test for test in tests]
    variables = {"IREE_COLLECTIVES_CODEGEN": "iree", "IREE_COLLECTIVES_WITHOUT": left_out, "PROGRAMS": "0"}
    return run("pytest", "--quiet", "--exitfirst", "-pno:cacheprovider", *paths, variables=variables, **options)


def test_each_cure_has_a_witness_that_passes_with_it(run):
    files = (REPOSITORY / "compiler-plugin/src/legalize/cures").iterdir()
    assert {file.stem for file in files} - NO_CURE == set(WITNESSES)
    run_tests(run, sorted(set(WITNESSES.values())), limit=1200)


@pytest.mark.parametrize("cure", WITNESSES)
def test_the_witness_fails_without_it(run, cure):
    done = run_tests(run, [WITNESSES[cure]], cure, succeeds=False)
    # A failed test, or a crash, and not pytest's own refusal.
    assert done.returncode == 1 or done.returncode < 0, done.stdout + done.stderr
    print(*[line for line in done.stdout.splitlines() if line.startswith("FAILED")])
