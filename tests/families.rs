//! Each family of calls round-trips byte-exact.

use crate::harness::{Lab, Target};
use crate::round_trips::verifies;

macro_rules! families {
    ($targets:tt: $($name:ident)*) => {
        $(fn $name(target: Target) {
            verifies(&Lab::with(target, concat!("families/", stringify!($name)), &[]), stringify!($name));
        })*
        on!($targets: $($name),*);
    };
}

families! { [system, rocm6, nvidia]:
    arrays callbacks cooperative device_services devices graph_capture graph_nodes graph_updates host_memory
    managed_advice many_threads odds_and_ends pools sparse_host_memory texture_references textures variables
    wait_value
}
families! { [rocm6, nvidia]: virtual_memory }
families! { [nvidia]: driver_calls }
