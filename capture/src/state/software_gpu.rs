//! Tells hrr's software GPU, if it is in the process, which chips the program has code for.
//!
//! Until the runtime starts, the software GPU can still become any chip.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Once, OnceLock};

use hrr_api::code_object::{architectures, chip_for};
use hrr_format::run::Event;
use parking_lot::Mutex;

use super::images::Image;
use super::kpack::FileSource;
use crate::output::ProcessLog;
use crate::sys::objects::{self, Object};
use crate::sys::process::command_line;

/// Takes the address and the length of a list of chips.
type Offer = unsafe extern "C" fn(*const u8, usize);

/// Whether an object is the software GPU. The same library under the name of AMD's counts as a real
/// GPU, which is how the tests reach the code for those.
pub fn is(object: &Object) -> bool {
    object.file_name().starts_with(b"libhrr-softgpu-")
}

/// The software GPU's function that takes offers.
fn offer_function() -> Option<Offer> {
    static FOUND: OnceLock<usize> = OnceLock::new();
    let address = FOUND.get().copied().unwrap_or_else(|| {
        let mut found = None;
        objects::each(|object| {
            if is(object) {
                found = object.function(c"hrr_softgpu_offer");
            }
        });
        *FOUND.get_or_init(|| found.unwrap_or(0))
    });
    // SAFETY: this is the function's signature, and 0 becomes `None`.
    unsafe { std::mem::transmute::<usize, Option<Offer>>(address) }
}

pub fn is_present() -> bool {
    offer_function().is_some()
}

/// Offers the targets of a code object that the program is loading.
pub fn offer(image: &Image) {
    if is_present() {
        offer_targets(image.architectures());
    }
}

/// Offers the targets of the files that the command line names, as a program may start the runtime
/// before it loads them.
pub fn offer_command_line_files() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let words = is_present().then(command_line).into_iter().flatten().skip(1);
        let paths = words.filter(|it| std::path::Path::new(it).is_file());
        let files = paths.filter_map(|path| File::open(path).ok());
        files.for_each(|file| offer_targets(architectures(&FileSource(file))));
    });
}

pub fn offer_targets(targets: Vec<String>) {
    static OFFERED: Mutex<BTreeSet<Vec<String>>> = Mutex::new(BTreeSet::new());
    let Some(offer) = offer_function() else { return };
    if !targets.is_empty() && OFFERED.lock().insert(targets.clone()) {
        let chips = targets.iter().map(|it| chip_for(it)).collect::<Vec<_>>().join(" ");
        // SAFETY: the function reads only these bytes, and does not keep them.
        unsafe { offer(chips.as_ptr(), chips.len()) };
        ProcessLog::get().append(&Event::Targets(targets.join(" ")));
    }
}
