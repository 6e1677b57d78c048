//! The compiler's two pipelines. `make test` runs the end-to-end tests on each.

use hal::Module;
use std::{env, path::Path, process::Command};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pipeline {
    Native,
    Iree,
    /// IREE's, because the compiler finds that the program cannot be native code.
    Fallback,
}

impl Pipeline {
    /// The one that `TEST_PIPELINE` names, else native code.
    pub fn chosen() -> Self {
        match env::var("TEST_PIPELINE").as_deref() {
            Ok("native") | Err(_) => Self::Native,
            Ok("iree") => Self::Iree,
            Ok(other) => panic!("TEST_PIPELINE is {other}, expected native or iree"),
        }
    }

    /// Only IREE's is asked for, so that the others test the default setting.
    pub(super) fn ask_of(self, command: &mut Command) {
        command.env("IREE_COLLECTIVES_CODEGEN", if self == Self::Iree { "iree" } else { "" });
        command.env("IREE_COLLECTIVES_VERIFY", "1");
    }

    #[track_caller]
    pub(super) fn assert_made(self, vmfb: &Path) {
        let module = Module::open(vmfb).unwrap();
        let taken = match module.fallback_reason() {
            Some(_) => Self::Fallback,
            None if module.is_native() => Self::Native,
            None => Self::Iree,
        };
        assert_eq!(taken, self, "{}", module.fallback_reason().unwrap_or_default());
    }
}
