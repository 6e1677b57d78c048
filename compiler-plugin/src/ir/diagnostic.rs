//! Errors that point at the user's source.

use melior::{
    Context,
    diagnostic::DiagnosticSeverity,
    ir::{Attribute, Location},
};
use std::{cell::Cell, ffi::CString};

pub type Result<T = ()> = std::result::Result<T, Diagnostic>;

pub struct Diagnostic {
    /// A location lives as long as its context, which outlasts every pass.
    pub(super) location: mlir_sys::MlirLocation,
    pub(super) message: String,
}

thread_local! {
    /// Whether the error that is being emitted is ours, and so needs no restating.
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

impl Diagnostic {
    /// The message, and where it is.
    pub fn text(&self) -> String {
        // SAFETY: the location's context is alive.
        let position = source_position(unsafe { Location::from_raw(self.location) });
        position.map_or(self.message.clone(), |position| format!("{} ({position})", self.message))
    }

    pub fn emit(self) {
        let message = CString::new(self.message.replace('\0', " ")).unwrap_or_default();
        IS_OURS.set(true);
        // SAFETY: the location's context is alive, and the message is copied.
        unsafe { mlir_sys::mlirEmitError(self.location, message.as_ptr()) };
        IS_OURS.set(false);
    }
}

/// From now on, the first error of anyone else is shown as `restate` words it, without its notes.
/// Those after it only say that the enclosing passes failed, and are not shown.
pub fn restate_errors(context: &Context, restate: impl Fn(Location, &str) -> String + Send + 'static) {
    let restate = std::sync::Mutex::new(Some(restate));
    context.attach_diagnostic_handler(move |diagnostic| {
        let is_foreign = !IS_OURS.get() && matches!(diagnostic.severity(), DiagnosticSeverity::Error);
        if let Some(restate) = is_foreign.then(|| restate.lock().ok()?.take()).flatten() {
            let location = diagnostic.location();
            Diagnostic {
                location: innermost(location).unwrap_or(location).to_raw(),
                message: restate(location, &diagnostic.to_string()),
            }
            .emit();
        }
        is_foreign
    });
}

/// A location and all that it is made of, callees before their callers.
fn parts(location: Location) -> Vec<Location> {
    [location].into_iter().chain(children(location).into_iter().flat_map(parts)).collect()
}

fn children(location: Location) -> Vec<Location> {
    if location.is_call_site() {
        vec![location.call_site_callee(), location.call_site_caller()]
    } else if location.is_name() {
        vec![location.name_child_location()]
    } else if location.is_fused() {
        (0..location.fused_num_locations()).map(|index| location.fused_location(index)).collect()
    } else {
        Vec::new()
    }
}

/// A key for maps. A context holds each location once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocationId(usize);

impl LocationId {
    pub fn of(location: Location) -> Self {
        Self(location.to_raw().ptr as usize)
    }

    pub fn within(location: Location) -> Vec<Self> {
        parts(location).into_iter().filter(|part| innermost(*part).is_some()).map(Self::of).collect()
    }
}

/// The innermost file, line and column in a location.
pub(super) fn innermost(location: Location) -> Option<Location> {
    if location.is_file_line_col_range() { Some(location) } else { children(location).into_iter().find_map(innermost) }
}

/// The same location, led by its innermost line. IREE names a dispatch by the outermost caller otherwise.
pub(super) fn led_by_innermost<'c>(context: &'c Context, location: Location<'c>) -> Location<'c> {
    match innermost(location).filter(|line| *line != location) {
        Some(line) => Location::fused(context, &[line, location], Attribute::unit(context)),
        None => location,
    }
}

/// The innermost `file:line:column` in a location.
pub fn source_position(location: Location) -> Option<String> {
    position_of(innermost(location)?)
}

/// If that is in an installed library, the innermost one that is not.
pub fn users_position(location: Location) -> Option<String> {
    let is_installed =
        |position: &String| ["/site-packages/", "/dist-packages/"].iter().any(|it| position.contains(it));
    source_position(location).filter(is_installed)?;
    let lines = parts(location).into_iter().filter(|it| it.is_file_line_col_range());
    lines.filter_map(position_of).find(|it| !is_installed(it))
}

fn position_of(location: Location) -> Option<String> {
    let file = location.file_line_col_range_filename();
    let (line, column) = (location.file_line_col_range_start_line(), location.file_line_col_range_start_column());
    Some(format!("{}:{line}:{column}", file.as_string_ref().as_str().ok()?))
}
