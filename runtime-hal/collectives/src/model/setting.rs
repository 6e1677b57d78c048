//! The variables of the environment through which a user chooses, all read in one way. docs/settings.md lists them.

use super::error::{Error, Result};
use std::{env, ffi::OsString, fmt, str::FromStr};

/// The variable `IREE_COLLECTIVES_` with this ending. An empty one counts as unset.
#[derive(Clone, Copy)]
pub struct Setting(pub &'static str);

impl Setting {
    pub fn text(self) -> Option<OsString> {
        env::var_os(self.to_string()).filter(|text| !text.is_empty())
    }

    /// `expected` describes a good value.
    pub fn parse<T: FromStr>(self, expected: &str) -> Result<Option<T>> {
        let text = self.text().unwrap_or_default();
        let text = text.to_string_lossy();
        let refusal = |_| Error::Invalid(format!("{self} is '{text}', expected {expected}"));
        Some(text.trim()).filter(|text| !text.is_empty()).map(|text| text.parse().map_err(refusal)).transpose()
    }

    /// By default, the first.
    pub fn choose(self, choices: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.text() else { return Ok(choices[0]) };
        let refusal = || Error::Invalid(format!("{self} is '{}'; choose {}", text.display(), choices.join(" or ")));
        choices.iter().copied().find(|choice| text == *choice).ok_or_else(refusal)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "IREE_COLLECTIVES_{}", self.0)
    }
}
