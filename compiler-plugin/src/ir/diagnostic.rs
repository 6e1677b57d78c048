//! Errors that point at the user's source.

use melior::ir::Location;
use std::ffi::CString;

pub type Result<'c, T = ()> = std::result::Result<T, Diagnostic<'c>>;

pub struct Diagnostic<'c> {
    pub(super) location: Location<'c>,
    pub(super) message: String,
}

impl Diagnostic<'_> {
    pub fn emit(self) {
        let message = CString::new(self.message.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the location's context is alive, and the message is copied.
        unsafe { mlir_sys::mlirEmitError(self.location.to_raw(), message.as_ptr()) }
    }
}

/// The innermost `file:line:column` in a location.
pub fn source_position(location: Location) -> Option<String> {
    if location.is_file_line_col_range() {
        let file = location.file_line_col_range_filename();
        let (line, column) = (location.file_line_col_range_start_line(), location.file_line_col_range_start_column());
        Some(format!("{}:{line}:{column}", file.as_string_ref().as_str().ok()?))
    } else if location.is_call_site() {
        source_position(location.call_site_callee()).or_else(|| source_position(location.call_site_caller()))
    } else if location.is_name() {
        source_position(location.name_child_location())
    } else if location.is_fused() {
        (0..location.fused_num_locations()).find_map(|index| source_position(location.fused_location(index)))
    } else {
        None
    }
}
