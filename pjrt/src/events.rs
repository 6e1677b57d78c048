//! A `PJRT_Event` is a counted reference to an [`Event`].

use crate::{
    entry::{entry, query, raw_outcome},
    sys::*,
};
use engine::Event;
use std::sync::Arc;

pub fn raw_event(event: Arc<Event>) -> *mut PJRT_Event {
    Arc::into_raw(event).cast_mut().cast()
}

pub fn serve(api: &mut PJRT_Api) {
    // SAFETY: each event is from `raw_event`, and is destroyed once. A callback may run on any thread.
    unsafe {
        api.PJRT_Event_Destroy = query(|it: &mut PJRT_Event_Destroy_Args| {
            if !it.event.is_null() {
                drop(Arc::from_raw(it.event.cast::<Event>()));
            }
        });
        api.PJRT_Event_IsReady =
            query(|it: &mut PJRT_Event_IsReady_Args| it.is_ready = (*it.event.cast::<Event>()).is_settled());
        api.PJRT_Event_Error = entry(|it: &mut PJRT_Event_Error_Args| (*it.event.cast::<Event>()).wait());
        api.PJRT_Event_Await = entry(|it: &mut PJRT_Event_Await_Args| (*it.event.cast::<Event>()).wait());
        api.PJRT_Event_OnReady = query(|it: &mut PJRT_Event_OnReady_Args| {
            let (Some(callback), argument) = (it.callback, it.user_arg.expose_provenance()) else { return };
            (*it.event.cast::<Event>()).listen(move |outcome| {
                callback(raw_outcome(outcome.clone()), std::ptr::with_exposed_provenance_mut(argument));
            });
        });
    }
}
