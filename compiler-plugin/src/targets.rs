//! What a module is being compiled for.

use crate::ir::{Op, Result};
use codegen::{Target, enabled_features};

pub const HOW_TO_NAME_A_CPU: &str = "give iree-compile --iree-hal-target-device=local \
    --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=host, or use iree-collectives-compile";

/// IREE assigns these after input conversion.
pub struct Targets {
    /// The global that holds each device.
    devices: Vec<String>,
    /// Their descriptions.
    text: String,
}

impl Targets {
    pub fn of(module: Op) -> Self {
        let is_device =
            |op: &Op| op.is("util.global") && op.attribute("type").is_some_and(|it| it.to_string() == "!hal.device");
        let devices: Vec<Op> = module.blocks()[0].ops().into_iter().filter(is_device).collect();
        Self {
            devices: devices.iter().filter_map(|device| device.string("sym_name")).map(Into::into).collect(),
            text: devices
                .iter()
                .filter_map(|device| device.attribute("initial_value"))
                .map(|it| it.to_string())
                .collect(),
        }
    }

    /// IREE crashes on a channel that has no device.
    pub fn require(module: Op) -> Result {
        let has_none = Self::of(module).backends().is_empty();
        if has_none { Err(module.error(format!("has no target; {HOW_TO_NAME_A_CPU}"))) } else { Ok(()) }
    }

    /// Those in a module's text, without the names of their devices.
    pub fn described_in(text: String) -> Self {
        Self { devices: Vec::new(), text }
    }

    /// The one target, if it is a CPU that native code can be made for.
    pub fn only_cpu(&self) -> Option<Target> {
        let [triple, cpu, features] = ["target_triple = \"", "cpu = \"", "cpu_features = \""]
            .map(|it| self.quoted_after(it).first().copied().unwrap_or_default());
        Target::new(triple, cpu, features).filter(|_| self.backends() == ["llvm-cpu"])
    }

    /// The affinity of the device, if there is just one.
    pub fn only_device(&self) -> Option<String> {
        let [device] = &self.devices[..] else { return None };
        Some(format!("#hal.device.affinity<@{device}>"))
    }

    /// The name of each one's backend, such as `llvm-cpu`.
    pub fn backends(&self) -> Vec<&str> {
        self.quoted_after("#hal.executable.target<\"")
    }

    /// The features of the CPU target, if there is just one.
    pub fn cpu_features(&self) -> Vec<String> {
        let [list] = self.quoted_after("cpu_features = \"")[..] else { return Vec::new() };
        enabled_features(list)
    }

    fn quoted_after(&self, opening: &str) -> Vec<&str> {
        self.text.split(opening).skip(1).filter_map(|rest| rest.split('"').next()).collect()
    }
}
