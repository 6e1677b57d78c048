//! Ordinary files are read, and bad ones are refused with a plain message.

use crate::common::*;
use iree_collectives_tests::{
    program::module_with,
    sandbox::{SHARDS, installed},
};
use manifest::ElementType;
use std::fs;

const MATRIX: &str = "tensor<2x3xf32>";

fn identity_sandbox() -> Sandbox {
    prepared(0, &module_with("", &[MATRIX], &[MATRIX], &format!("return %arg0 : {MATRIX}")))
}

/// Runs Python with NumPy, `x` as a (2, 3) array and `steps` as a (5, 2, 2, 3) one.
fn numpy(sandbox: &Sandbox, script: &str) {
    let start = "import numpy as np\nx = np.arange(6, dtype='f4').reshape(2, 3)\nsteps = np.arange(60, dtype='f4').reshape(5, 2, 2, 3)";
    sandbox.run(sandbox.command(installed("python")).args(["-c", &format!("{start}\n{script}")])).assert_success();
}

fn with_header(text: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(text.len() as u16).to_le_bytes()[..], text.as_bytes(), data].concat()
}

#[test]
fn what_numpy_writes_is_read() {
    let (sandbox, expected) = (identity_sandbox(), [Array::f32(&[2, 3], |offset| offset)]);
    numpy(
        &sandbox,
        "np.save('fortran.npy', np.asfortranarray(x))
np.save('big.npy', x.astype('>f4'))
for version in (2, 3): np.lib.format.write_array(open(f'v{version}.npy', 'wb'), x, (version, 0))
np.savez(open('plain.npy', 'wb'), x)
np.savez_compressed('packed.npz', weights=x)
np.save('données d été.npy', x)
np.savez_compressed('steps.npz', np.asfortranarray(steps.astype('>f4')))",
    );
    sandbox.write(
        "old.npy",
        with_header("{\"shape\": (2L, 3L), 'fortran_order': False, 'descr': '<f4'}          \n", &expected[0].bytes),
    );
    for name in
        ["fortran.npy", "big.npy", "v2.npy", "v3.npy", "plain.npy", "packed.npz", "données d été.npy", "old.npy"]
    {
        sandbox.run(sandbox.run_rank_command(0, "--outputs y.npy --inputs").arg(name)).assert_success();
        assert_eq!(sandbox.load("y.npy"), expected, "{name}");
    }
    sandbox.run_rank(0, "--ranks 2 --steps 5 --step-arg each=steps.npz --result each=y.npy").assert_success();
    numpy(&sandbox, "assert np.array_equal(np.load('y.npy'), steps)");
}

#[test]
fn bad_inputs_are_refused() {
    let (sandbox, good) = (identity_sandbox(), Array::f32(&[2, 3], |offset| offset));
    numpy(
        &sandbox,
        "np.save('pickle', np.array([{}]))
np.save('structured', np.zeros(2, [('a', 'f4')]))
np.savez('flipped', x)
np.savez_compressed('bomb', np.zeros(1 << 26, 'f4'))",
    );
    let mut archive = fs::read(sandbox.path("flipped.npz")).unwrap();
    sandbox.write("cut.npz", &archive[..100]);
    let data = archive.windows(good.bytes.len()).position(|window| window == good.bytes).unwrap();
    archive[data] ^= 1;
    sandbox.write("flipped.npz", archive);
    sandbox.save("type.npy", &[Array::of(ElementType::I32, &[2, 3], &[0.0; 6])]);
    sandbox.save("shape.npy", &[Array::f32(&[3, 2], |_| 0)]);
    sandbox.save("two.npy", &[good.clone(), good.clone()]);
    sandbox.write("empty.npy", "");
    sandbox.write("text.npy", "1,2,3\n4,5,6\n");
    sandbox.write("short.npy", &good.to_record()[..good.to_record().len() - 1]);
    sandbox.write("header.npy", &good.to_record()[..30]);
    sandbox.write(
        "liar.npy",
        with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000, 1000000)}\n", &[0; 8]),
    );
    sandbox.write("long.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{");
    for (name, phrase) in [
        ("missing.npy", "No such file"),
        ("type.npy", "argument 0: found int32, expected float32"),
        ("shape.npy", "argument 0: found shape (3, 2), expected (2, 3)"),
        ("two.npy", "found 2 arrays, expected 1"),
        ("empty.npy", "found 0 arrays, expected 1"),
        ("text.npy", "not in .npy or .npz format"),
        ("short.npy", "truncated"),
        ("header.npy", "truncated"),
        ("liar.npy", "claims 4000000000000 bytes"),
        ("long.npy", "the limit is 1048576"),
        ("pickle.npy", "pickled"),
        ("structured.npy", "structured"),
        ("cut.npz", "truncated or damaged"),
        ("flipped.npz", "checksum"),
        ("bomb.npz", "found shape (67108864,)"),
        ("/dev/zero", "not in .npy or .npz format"),
    ] {
        sandbox.run_rank(0, &format!("--inputs {name} --outputs y.npy")).assert_error(&[name, phrase]);
    }
    assert!(!sandbox.path("y.npy").exists());
}

#[test]
fn one_ranks_missing_file_ends_the_job_with_one_message() {
    let sandbox = prepared(3, &sum_program(4));
    let outcome = sandbox.run_shards(4, "").assert_error(&["in3.npy, the input of rank 3"]);
    assert!(outcome.elapsed.as_secs() < 10 && !sandbox.path("out0.npy").exists());
}

fn replaced(bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let at = bytes.windows(from.len()).rposition(|window| window == from).unwrap();
    [&bytes[..at], to, &bytes[at + from.len()..]].concat()
}

/// With the checksum of its first entry made right, in the directory at the archive's end.
fn resealed(vmfb: Vec<u8>) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(&vmfb)).unwrap();
    let entry = archive.by_index_raw(0).unwrap();
    let checksum = crc32fast::hash(&vmfb[entry.data_start() as usize..][..entry.size() as usize]);
    replaced(&vmfb, &entry.crc32().to_le_bytes(), &checksum.to_le_bytes())
}

#[test]
fn a_module_with_zeros_in_any_part_is_refused() {
    let (tensor, weights) = ("tensor<3000xf32>", Vec::from_iter((1..=3000).map(|it| it as f32)));
    let body = format!(
        "%c = stablehlo.constant dense<{weights:?}> : {tensor}\n%y = stablehlo.add %arg0, %c : {tensor}\nreturn %y : {tensor}"
    );
    let sandbox = prepared(0, &program::module(1, &[tensor], &[tensor], &body));
    let module = fs::read(sandbox.path("m.vmfb")).unwrap();
    for start in (0..module.len()).step_by(4096) {
        let mut damaged = module.clone();
        damaged[start..].iter_mut().take(4096).for_each(|byte| *byte = 0);
        sandbox.write("m.vmfb", damaged);
        sandbox.run_rank(0, "--describe").assert_error(&["m.vmfb", "damaged"]);
    }
}

#[test]
fn a_module_that_needs_a_rare_feature_is_refused() {
    // No x86-64 CPU has both. No Arm server has either yet.
    let [usual, rare] = if cfg!(target_arch = "x86_64") { ["avxifma", "xop"] } else { ["sme2", "faminmax"] };
    let sandbox = prepared(2, &sum_program(2));
    let flags = format!("--iree-llvmcpu-target-cpu=generic --iree-llvmcpu-target-cpu-features=+{usual},+{rare}");
    sandbox.try_compile(&sum_program(2), &flags).assert_success();
    let lacked = if cpu::is_lacked(usual) { usual } else { rare };
    sandbox.run_shards(0, "").assert_error(&["this CPU lacks", lacked]);
}

#[test]
fn a_module_for_another_architecture_is_refused() {
    let other = if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86_64" };
    let program = program::one_op(2, VECTOR, VECTOR, &format!("stablehlo.add %arg0, %arg0 : {VECTOR}"));
    for pipeline in [Pipeline::Native, Pipeline::Iree] {
        let sandbox = Sandbox::on(pipeline);
        sandbox.save_shards(2, vector_of);
        let flags = format!("--iree-llvmcpu-target-triple={other}-linux-gnu --iree-llvmcpu-target-cpu=generic");
        sandbox.write("m.mlir", &program);
        let mut compile = sandbox.command(installed("iree-collectives-compile"));
        sandbox.run(compile.args(["m.mlir", "-o", "m.vmfb"]).args(flags.split(' '))).assert_success();
        sandbox.run_shards(0, "").assert_error(&["m.vmfb was compiled for another target"]);
    }
}

#[test]
fn shard_files_in_the_order_of_a_glob_are_refused() {
    let sandbox = prepared(12, &sum_program(12));
    let listed = |stem: &str, numbers: [usize; 12]| numbers.map(|number| format!("{stem}{number}.npy")).join(" ");
    // The second is the order in most locales.
    for numbers in [[0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9], [0, 10, 11, 1, 2, 3, 4, 5, 6, 7, 8, 9]] {
        let inputs = format!("--inputs {} --outputs out{{rank}}.npy", listed("in", numbers));
        sandbox.run_rank(0, &inputs).assert_error(&["--inputs", "in10.npy", "'in{rank}.npy'"]);
        let outputs = format!("--inputs in{{rank}}.npy --outputs {}", listed("out", numbers));
        sandbox.run_rank(0, &outputs).assert_error(&["--outputs", "out10.npy"]);
    }
    let reversed = listed("in", std::array::from_fn(|rank| 11 - rank));
    sandbox.run_rank(0, &format!("--inputs {reversed} --outputs out{{rank}}.npy")).assert_success();
    sandbox.assert_shards(12, |_| sum_over(0..12));
}

#[test]
fn a_list_of_one_file_for_several_ranks_is_named_as_the_cause() {
    let sandbox = prepared(2, &sum_program(2));
    sandbox.run_rank(2, "--inputs in0.npy --outputs out0.npy").assert_error(&[
        "needs 2 ranks",
        "--inputs lists 1",
        "{rank}",
    ]);
}

#[test]
fn bad_modules_and_flags_get_a_plain_message() {
    let mut sandbox = prepared(2, &sum_program(2));
    sandbox.run_shards(2, "--function mian").assert_error(&["no function 'mian'; it has: main"]);
    sandbox.run_shards(2, "--driver cuda").assert_error(&["unknown driver 'cuda'; choose local-sync or local-task"]);
    sandbox.run_shards(0, "--ranks 40000").assert_error(&["40000"]);

    sandbox.pipeline = Pipeline::Iree;
    sandbox.compile(&sum_program(2));
    let module = fs::read(sandbox.path("m.vmfb")).unwrap();
    let edited = |from: &[u8], to: &[u8]| resealed(replaced(&module, from, to));
    for (contents, phrase) in [
        (module[..module.len() / 2].to_vec(), "truncated"),
        (Vec::new(), "not a vmfb"),
        (sum_program(2).into_bytes(), "not a vmfb"),
        (edited(b"{\"version\":4", b"{\"version\":9"), "upgrade iree-collectives"),
        (edited(b"hal.channel.create", b"hal.channel.crease"), "unsupported IREE release"),
    ] {
        sandbox.write("m.vmfb", contents);
        sandbox.run_shards(0, "").assert_error(&["m.vmfb", phrase]);
    }
    for flags in ["--iree-llvmcpu-target-triple=riscv64-unknown-elf", "--iree-hal-target-device=vulkan"] {
        sandbox.try_compile(&sum_program(2), flags).assert_success();
        sandbox.run_rank(0, SHARDS).assert_error(&["m.vmfb was compiled for another target"]);
    }
}

#[test]
fn too_many_ranks_for_a_host_are_refused_at_once() {
    identity_sandbox().run_shards(0, "--ranks 2000").assert_error(&["2000 ranks on one host", "1024"]);
}
