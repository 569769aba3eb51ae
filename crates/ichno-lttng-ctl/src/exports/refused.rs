//! What LTTng's Python module needs in order to load, and the stand-in does not do. Each function fails in its own way.
#![allow(non_upper_case_globals)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;

use crate::codes;

/// In the enumerations of statuses.
const ERROR: c_int = -1;

macro_rules! refuse {
    ($kind:ty = $value:expr; $($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function() -> $kind {
            $value
        }
    )*};
}

refuse! {
    c_int = -codes::NOT_SUPPORTED;
    lttng_channel_get_discarded_event_count
    lttng_channel_get_lost_packet_count
    lttng_channel_get_monitor_timer_interval
    lttng_channel_set_monitor_timer_interval
    lttng_event_get_exclusion_name
    lttng_event_get_exclusion_name_count
    lttng_event_get_filter_expression
    lttng_event_set_userspace_probe_location
    lttng_register_consumer
    lttng_set_consumer_url
    lttng_set_session_shm_path
    lttng_snapshot_output_set_data_url
}

refuse! {
    c_int = codes::NOT_SUPPORTED;
    lttng_session_get_tracker_handle
}

refuse! {
    c_int = ERROR;
    lttng_process_attr_group_id_tracker_handle_add_gid
    lttng_process_attr_group_id_tracker_handle_add_group_name
    lttng_process_attr_process_id_tracker_handle_add_pid
    lttng_process_attr_tracker_handle_set_tracking_policy
    lttng_process_attr_user_id_tracker_handle_add_uid
    lttng_process_attr_user_id_tracker_handle_add_user_name
    lttng_process_attr_virtual_group_id_tracker_handle_add_gid
    lttng_process_attr_virtual_group_id_tracker_handle_add_group_name
    lttng_process_attr_virtual_process_id_tracker_handle_add_pid
    lttng_process_attr_virtual_user_id_tracker_handle_add_uid
    lttng_process_attr_virtual_user_id_tracker_handle_add_user_name
    lttng_rotation_schedule_get_type
    lttng_rotation_schedule_periodic_get_period
    lttng_rotation_schedule_periodic_set_period
    lttng_rotation_schedule_size_threshold_get_threshold
    lttng_rotation_schedule_size_threshold_set_threshold
    lttng_session_add_rotation_schedule
}

refuse! {
    *const c_void = std::ptr::null();
    lttng_event_get_userspace_probe_location
    lttng_rotation_schedule_periodic_create
    lttng_rotation_schedule_size_threshold_create
}

// Nobody can have got one of these.
refuse! {
    () = ();
    lttng_process_attr_tracker_handle_destroy
    lttng_rotation_schedule_destroy
}

#[unsafe(no_mangle)]
static lttng_opt_mi: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static lttng_opt_quiet: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static lttng_opt_verbose: AtomicI32 = AtomicI32::new(0);
