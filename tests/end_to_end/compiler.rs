//! The file tests in `compiler-plugin/filetests`, and the forms that a program can come in.

use crate::common::*;
use iree_collectives_tests::{
    sandbox::{Outcome, installed, repository},
    value::Value,
};
use manifest::ElementType;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Any host can compile for it, so the expected text is the same on all.
const AVX2: &str = "--iree-llvmcpu-target-triple=x86_64-linux-gnu --iree-llvmcpu-target-cpu=x86-64-v3";

fn file_tests(folder: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(repository().join("compiler-plugin/filetests").join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let tests: Vec<_> = paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();
    assert!(!tests.is_empty());
    tests
}

fn file_check(sandbox: &Sandbox, test: &Path, output: &str) -> Outcome {
    let program = Path::new(env!("MLIR_SYS_220_PREFIX")).join("bin/FileCheck");
    sandbox.run(sandbox.command(program).arg(test).arg(format!("--input-file={output}")))
}

/// FileCheck compares the IR after both passes with each file's `CHECK` lines.
#[test]
fn lowering() {
    let sandbox = Sandbox::default();
    for (path, text) in file_tests("lowering") {
        sandbox.try_compile(&text, &format!("--compile-to=preprocessing {AVX2}")).assert_success();
        file_check(&sandbox, &path, "m.vmfb").assert_success();
    }
}

/// The same for the StableHLO that the rewrites leave. A file is named after its rewrite, and must fail without that.
#[test]
fn rewrites() {
    let sandbox = Sandbox::default();
    for (path, _) in ["cures", "expansions", "speed"].into_iter().flat_map(file_tests) {
        let check = |left_out| {
            let mut command = sandbox.command(installed("iree-collectives-compile"));
            command.arg(&path).args(["--compile-to=input", "--mlir-print-ir-after-all", "-o=out"]);
            let printed = sandbox.run(command.env("IREE_COLLECTIVES_WITHOUT", left_out)).stderr;
            let ours = printed.rsplit("IR Dump After ").find(|it| it.starts_with("legalize-stablehlo"));
            sandbox.write("printed", ours.unwrap_or_default());
            file_check(&sandbox, &path, "printed")
        };
        check(Default::default()).assert_success();
        assert!(!check(path.file_stem().unwrap()).status.success(), "{} needs no rewrite", path.display());
    }
}

/// The same for the code generator's stages, each of which is led by its name.
#[test]
fn native_stages() {
    for (path, _) in file_tests("native") {
        let sandbox = Sandbox::on(Pipeline::Native);
        let mut command = sandbox.command(installed("iree-collectives-compile"));
        command.arg(&path).args(AVX2.split(' ')).args(["-o", "m.vmfb"]);
        sandbox.run(command.env("IREE_COLLECTIVES_DUMP", "dump")).assert_success();
        let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let stages = BTreeSet::from_iter(entries(sandbox.path("dump")).flat_map(entries));
        let named = |stage: &PathBuf| {
            format!("{}\n{}", stage.file_name().unwrap().display(), fs::read_to_string(stage).unwrap())
        };
        sandbox.write(
            "printed",
            String::from_iter(stages.iter().filter(|it| it.extension().unwrap() == "txt").map(named)),
        );
        file_check(&sandbox, &path, "printed").assert_success();
    }
}

#[test]
fn describe_says_which_pipeline_a_module_took_and_why() {
    let dynamic = "tensor<?xf32>";
    let negate = |tensor| program::one_op(1, tensor, tensor, &format!("stablehlo.negate %arg0 : {tensor}"));
    for (pipeline, tensor, line) in [
        (Pipeline::Native, VECTOR, "pipeline: native\n"),
        (Pipeline::Iree, VECTOR, "pipeline: IREE's\n"),
        (Pipeline::Fallback, dynamic, "pipeline: IREE's, because 'func.func' op has no native code for tensor<?xf32>"),
    ] {
        let sandbox = Sandbox::on(pipeline);
        sandbox.compile(&negate(tensor));
        let text = sandbox.run_rank(0, "--describe").assert_success().stdout;
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let sandbox = prepared(0, &sum_program(2));
    for (variable, value, message) in [
        ("IREE_COLLECTIVES_CODEGEN", "fast", "IREE_COLLECTIVES_CODEGEN is 'fast', expected auto, native or iree"),
        ("IREE_COLLECTIVES_VERIFY", "yes", "IREE_COLLECTIVES_VERIFY is 'yes', expected 0 or 1"),
        ("IREE_COLLECTIVES_DUMP", "m.mlir", "cannot be dumped to m.mlir"),
    ] {
        let mut command = sandbox.command(installed("iree-collectives-compile"));
        sandbox.run(command.args(["m.mlir", "-o", "m.vmfb"]).env(variable, value)).assert_error(&[message]);
    }
}

/// The line after `// ERROR: text` must get an error with that text.
#[test]
fn diagnostics() {
    let sandbox = Sandbox::default();
    for (path, text) in file_tests("diagnostics") {
        let marked =
            text.lines().enumerate().find_map(|(index, line)| Some((index + 2, line.split_once("// ERROR: ")?.1)));
        let ((line, message), outcome) = (marked.unwrap(), sandbox.try_compile(&text, ""));
        let is_reported =
            outcome.stderr.lines().any(|it| it.starts_with(&format!("m.mlir:{line}:")) && it.contains(message));
        assert!(is_reported && outcome.status.code() == Some(1), "{}: {}", path.display(), outcome.stderr);
        assert!(!sandbox.path("m.vmfb").exists());
    }
}

/// IREE's own lowering gets an unsorted group's order wrong, so a right result shows that ours ran.
fn unsorted_gather() -> String {
    let op = "\"stablehlo.all_gather\"(%arg0) {all_gather_dim = 0 : i64, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>}";
    program::one_op(2, VECTOR, "tensor<8xf32>", &format!("{op} : ({VECTOR}) -> tensor<8xf32>"))
}

#[test]
fn bytecode_vhlo_and_marked_text_are_lowered_by_us() {
    const TO_VHLO: &str = "from jaxlib.mlir.dialects import stablehlo
open('form', 'wb').write(stablehlo.serialize_portable_artifact_str(open('m.mlir').read(), '1.0.0'))";
    let sandbox = prepared(2, &unsorted_gather());
    let forms: [&dyn Fn(); 3] = [
        &|| {
            drop(
                sandbox
                    .run(sandbox.command(installed("iree-opt")).args(["m.mlir", "--emit-bytecode", "-o", "form"]))
                    .assert_success(),
            )
        },
        &|| drop(sandbox.run(sandbox.command(installed("python")).args(["-c", TO_VHLO])).assert_success()),
        &|| sandbox.write("form", format!("\u{feff}{}", unsorted_gather().replace('\n', "\r\n"))),
    ];
    for write_form in forms {
        write_form();
        fs::remove_file(sandbox.path("m.vmfb")).unwrap();
        sandbox
            .run(sandbox.command(installed("iree-collectives-compile")).args(["form", "-o", "m.vmfb"]))
            .assert_success();
        sandbox.run_shards(0, "").assert_success();
        sandbox.assert_shards(2, |_| vec![Array::f32(&[8], |offset| (offset + 4) % 8 + 1)]);
    }
}

#[test]
fn a_shardy_program_is_sent_to_the_importer() {
    let outcome = Sandbox::default().try_compile("module { sdy.mesh @mesh = <[\"x\"=2]> }", "");
    assert!(
        !outcome.status.success() && outcome.stderr.contains("iree-collectives-import m.mlir"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_failed_compilation_leaves_the_old_module() {
    let sandbox = prepared(2, &sum_program(2));
    assert!(!sandbox.try_compile(&sum_program(2).replace("num_replicas = 2", "num_replicas = 3"), "").status.success());
    sandbox.run_shards(0, "").assert_success();
    sandbox.assert_shards(2, |_| sum_over(0..2));
}

#[test]
fn describe_lists_what_a_module_needs() {
    let sandbox = prepared(0, &example("grouped_variable"));
    let text = sandbox.run_rank(0, "--describe").assert_success().stdout;
    for line in [
        "ranks: 8 ",
        "function main",
        "argument 0: tensor<4xf32>",
        "groups [[0, 4], [1, 5], [2, 6], [3, 7]]",
        "all_reduce (sum) of tensor<2xf32> at m.mlir:12:",
    ] {
        assert!(text.contains(line), "{text}");
    }
    sandbox.compile(&example("device_loop"));
    assert!(
        sandbox
            .run_rank(0, "--describe")
            .stdout
            .contains("stream 2 (in): tensor<4xf32>\nstream 3 (out): tensor<4xf32>")
    );
}

/// IREE copies a target that several collectives share, which would cost as much as the collective.
#[test]
fn collectives_of_one_shape_copy_nothing() {
    let (sandbox, tensor) = (Sandbox::default(), "tensor<4096xf32>");
    let [a, b] = ["%arg0", "%arg1"].map(|operand| program::all_reduce(operand, tensor, &program::everyone(2)));
    let body = format!("%x = {a}\n%y = {b}\nreturn %x, %y : {tensor}, {tensor}");
    sandbox.try_compile(&program::module(2, &[tensor; 2], &[tensor; 2], &body), "--compile-to=stream").assert_success();
    let text = fs::read_to_string(sandbox.path("m.vmfb")).unwrap();
    assert_eq!(["stream.cmd.collective", "stream.cmd.copy"].map(|op| text.matches(op).count()), [2, 0]);
}

#[test]
fn a_loop_does_not_copy_the_state_that_it_replaces() {
    let (sandbox, tensor, count) = (Sandbox::default(), "tensor<4096xf32>", "tensor<i32>");
    let body = format!(
        "%zero = stablehlo.constant dense<0> : {count}
        %one = stablehlo.constant dense<1> : {count}
        %trips = stablehlo.constant dense<100> : {count}
        %end:2 = stablehlo.while(%trip = %zero, %x = %arg0) : {count}, {tensor} cond {{
            %more = stablehlo.compare LT, %trip, %trips : ({count}, {count}) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
        }} do {{
            %next = stablehlo.add %trip, %one : {count}
            %square = stablehlo.multiply %x, %x : {tensor}
            stablehlo.return %next, %square : {count}, {tensor}
        }}
        return %end#1 : {tensor}"
    );
    sandbox.try_compile(&program::module(1, &[tensor], &[tensor], &body), "--compile-to=stream").assert_success();
    let text = fs::read_to_string(sandbox.path("m.vmfb")).unwrap();
    assert_eq!(["stream.cmd.dispatch", "stream.cmd.copy"].map(|op| text.matches(op).count()), [1, 0]);
}

#[test]
fn a_widened_vector_matrix_product_keeps_the_stock_compilers_bits() {
    let (sandbox, [vector, matrix, product]) =
        (Sandbox::default(), ["tensor<1x264xf32>", "tensor<264x320xf32>", "tensor<1x320xf32>"]);
    let body = format!(
        "%y = stablehlo.dot %arg0, %arg1 : ({vector}, {matrix}) -> {product}
        %z = stablehlo.multiply %y, %y : {product}
        return %z : {product}"
    );
    let program = program::module(1, &[vector, matrix], &[product], &body);
    let inexact = |shape| Array::from_fn(ElementType::F32, shape, |offset| Value::Float((offset as f64).sin()));
    sandbox.save_shards(1, |_| vec![inexact(&[1, 264]), inexact(&[264, 320])]);
    for flags in ["", "--iree-opt-level=O3", "--iree-opt-data-tiling"] {
        sandbox.compile_stock(&program, &format!("--iree-llvmcpu-target-cpu=host {flags}"));
        sandbox.run_shards(0, "").assert_success();
        let expected = sandbox.load("out0.npy");
        sandbox.try_compile(&program, flags).assert_success();
        sandbox.run_shards(0, "").assert_success();
        sandbox.assert_shards(1, |_| expected.clone());
    }
}

#[test]
fn unsigned_and_boolean_operands_of_a_product_are_not_read_as_signed() {
    use ElementType::*;
    let sandbox = Sandbox::default();
    for (from, to, numbers, total) in
        [(U8, F32, [200.0, 1.0], 403.0), (U16, U32, [40000.0, 0.0], 80000.0), (Bool, F32, [0.0, 1.0], 3.0)]
    {
        let [narrow, wide, matrix, product] =
            [("2", from), ("2", to), ("2x2", to), ("2", to)].map(|(shape, it)| format!("tensor<{shape}x{it}>"));
        let body = format!(
            "%x = stablehlo.convert %arg0 : ({narrow}) -> {wide}
            %y = stablehlo.dot %x, %arg1 : ({wide}, {matrix}) -> {product}
            return %y : {product}"
        );
        sandbox.compile(&program::module(1, &[&narrow, &matrix], &[&product], &body));
        sandbox
            .save_shards(1, |_| vec![Array::of(from, &[2], &numbers), Array::of(to, &[2, 2], &[2.0, 0.0, 3.0, 0.0])]);
        sandbox.run_shards(0, "").assert_success();
        sandbox.assert_shards(1, |_| vec![Array::of(to, &[2], &[total, 0.0])]);
    }
}

#[test]
fn a_product_with_a_wider_result_keeps_its_operands_unsigned() {
    let (sandbox, [operand, result]) = (Sandbox::default(), ["tensor<2xui8>", "tensor<i32>"]);
    let op = format!("stablehlo.dot %arg0, %arg0 : ({operand}, {operand}) -> {result}");
    sandbox.compile(&program::one_op(1, operand, result, &op));
    sandbox.save_shards(1, |_| vec![Array::of(ElementType::U8, &[2], &[200.0, 1.0])]);
    sandbox.run_shards(0, "").assert_success();
    sandbox.assert_shards(1, |_| vec![Array::of(ElementType::I32, &[], &[40001.0])]);
}

#[test]
fn a_second_target_keeps_the_cpus_features_and_irees_own_products() {
    let (sandbox, program) =
        (Sandbox::default(), include_str!("../../compiler-plugin/filetests/lowering/large_product.mlir"));
    let targets = "--iree-hal-local-target-device-backends=llvm-cpu --iree-hal-local-target-device-backends=vmvx";
    sandbox.try_compile(program, &format!("{targets} {AVX2} --compile-to=preprocessing")).assert_success();
    let text = fs::read_to_string(sandbox.path("m.vmfb")).unwrap();
    let manifest = text.lines().find(|line| line.contains(manifest::REFLECTION_KEY)).unwrap();
    assert!(manifest.contains(r"\22avx2\22") && !text.contains("flow.dispatch"), "{text}");
}

#[test]
fn a_feature_that_an_arm_kernel_hides_is_not_asked_of_the_cpu() {
    let sandbox = Sandbox::default();
    let flags = "--iree-llvmcpu-target-triple=aarch64-linux-gnu --iree-llvmcpu-target-cpu=neoverse-v2 \
        --iree-llvmcpu-target-cpu-features=-sve --compile-to=preprocessing";
    sandbox.try_compile(&sum_program(2), flags).assert_success();
    let text = fs::read_to_string(sandbox.path("m.vmfb")).unwrap();
    let features = text.split(r"\22cpu_features\22:[").nth(1).unwrap().split(']').next().unwrap();
    assert!(features.contains("dotprod") && !features.contains("sve"), "{features}");
}
