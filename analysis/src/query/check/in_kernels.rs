//! Lists what a replay on the software GPU found inside each kernel.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hrr_api::KernelRace;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::CallRef;
use crate::model::{Execution, Model};

pub fn check(model: &Model, &Execution { call, work, .. }: &Execution, checked: &mut CheckReport) {
    for race in work.launch.iter().flat_map(|it| &it.races) {
        let &KernelRace { address, is_shared, is_certain: certain, ref sides } = race;
        let (kind, detail) =
            (FindingKind::KernelRace, BuildHasherDefault::<DefaultHasher>::new().hash_one(sides));
        checked.add(
            FindingKey { kind, certain, work: [work.key; 2], detail },
            [call, work.call],
            || {
                let (address, sides) = (
                    if is_shared { address } else { model.memory.resolve(address) },
                    sides.join(", and "),
                );
                let (what, buffer) = match is_shared {
                    true => (format!("at offset {address} of shared memory, {sides}"), None),
                    false => (format!("at {address:#x}, {sides}"), model.memory.object_at(address)),
                };
                let finding = Finding::new(kind, certain, CallRef::work(call, work.call), what);
                let why = "they are in different waves, and no barrier, lock or flag orders them";
                Finding {
                    why: Some(why.into()),
                    ..finding.within(buffer, address..address.saturating_add(1))
                }
            },
        );
    }
}
