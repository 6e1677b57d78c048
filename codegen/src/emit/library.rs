//! All of a module's functions and constants.

use crate::target::Target;
use manifest::native::{SLACK_BYTES, Site};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{fmt::Write, hash::BuildHasher};

const CONSTANT_ALIGNMENT: usize = 64;
/// Less text than this is not worth a process of its own.
const FEWEST_BYTES_IN_A_PART: usize = 40 << 10;
pub const NEST_PARAMETERS: &str = "ptr %slots, ptr %references, i64 %first, i64 %end";

#[derive(Default)]
pub struct Library {
    /// Each one's declaration, and its definition with the tables that it uses.
    functions: Vec<(String, String)>,
    /// The number of each nest's function, by its body, so that equal ones are compiled once.
    nests: FxHashMap<String, usize>,
    constants: Vec<u8>,
    /// Where a constant with each hash is, so that functions share equal ones.
    offsets: FxHashMap<u64, usize>,
    pub sites: Vec<Site>,
}

impl Library {
    /// The name of a function with this body.
    pub(super) fn nest(&mut self, body: String) -> String {
        let (count, known) = (self.nests.len(), self.nests.get(&body).copied());
        if known.is_none() {
            self.define("hidden void", &format!("@nest_{count}"), NEST_PARAMETERS, &body, "");
            self.nests.insert(body, count);
        }
        format!("@nest_{}", known.unwrap_or(count))
    }

    /// `result` is its visibility and its type.
    pub(super) fn define(&mut self, result: &str, name: &str, parameters: &str, body: &str, tables: &str) {
        let head = format!("{result} {name}({parameters}) #0");
        self.functions.push((format!("declare {head}\n"), format!("{tables}define {head} {{\n{body}}}\n")));
    }

    /// Its offset among the constants.
    pub(super) fn constant(&mut self, bytes: &[u8]) -> usize {
        let hash = FxBuildHasher.hash_one(bytes);
        if let Some(&offset) = self.offsets.get(&hash).filter(|offset| self.constants[**offset..].starts_with(bytes)) {
            return offset;
        }
        let offset = self.constants.len().max(SLACK_BYTES).next_multiple_of(CONSTANT_ALIGNMENT);
        self.constants.resize(offset, 0);
        self.constants.extend_from_slice(bytes);
        self.offsets.insert(hash, offset);
        offset
    }

    /// With slack at both ends.
    pub fn take_constants(&mut self) -> Vec<u8> {
        self.constants.resize(self.constants.len() + SLACK_BYTES, 0);
        std::mem::take(&mut self.constants)
    }

    /// How many modules it is worth. The machine code depends on that, so the number of cores must not decide it.
    /// Each costs a process on a host with few cores, so their number grows only as the root of the size.
    pub fn parts(&self) -> usize {
        let bytes: usize = self.functions.iter().map(|function| function.1.len()).sum();
        match bytes / FEWEST_BYTES_IN_A_PART {
            0 | 1 => 1,
            most => 2 * (most.isqrt() / 2).max(1),
        }
    }

    /// LLVM modules of about one size, which can be compiled side by side and then linked.
    pub fn modules(&self, target: &Target, parts: usize) -> Vec<String> {
        let (header, attributes) = (target.module_header(), target.function_attributes());
        let prelude = format!(
            "{header}attributes #0 = {{ nounwind noinline \"no-builtins\" \"probe-stack\"=\"inline-asm\" {attributes} }}\n\
             !0 = !{{}}\n!1 = !{{i32 8, !\"PIC Level\", i32 2}}\n!llvm.module.flags = !{{!1}}\n"
        );
        let mut modules = vec![(0, prelude); parts];
        for (declaration, definition) in &self.functions {
            let emptiest = (0..modules.len()).min_by_key(|it| modules[*it].0).unwrap_or(0);
            modules[emptiest].0 += definition.len();
            for (number, (_, text)) in modules.iter_mut().enumerate() {
                let _ = text.write_str(if number == emptiest { definition } else { declaration });
            }
        }
        modules.into_iter().map(|module| module.1).collect()
    }
}
