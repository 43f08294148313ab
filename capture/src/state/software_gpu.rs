//! What capture asks of, and tells, hrr's software GPU if it is in the process.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Once, OnceLock};

use hrr_api::code_object::{architectures, chip_for};
use hrr_format::run::Event;
use parking_lot::Mutex;

use crate::archives::Opened;
use crate::images::Image;
use crate::{host, objects, session};

/// The function that takes offers, or 0. The same library under the name of AMD's counts as a real
/// GPU, which is how the tests reach the code for those.
fn offer_function() -> usize {
    static FOUND: OnceLock<usize> = OnceLock::new();
    FOUND.get().copied().unwrap_or_else(|| {
        let mut found = None;
        objects::each(|object| {
            if object.file_name().starts_with(b"libhrr-softgpu-") {
                found = object.function(c"hrr_softgpu_offer");
            }
        });
        *FOUND.get_or_init(|| found.unwrap_or(0))
    })
}

pub fn is_present() -> bool {
    offer_function() != 0
}

/// Until the runtime starts, the software GPU can become any chip. So it is told of each code object.
pub fn offer(image: &Image) {
    if is_present() {
        offer_targets(image.architectures());
    }
}

/// A program may start the runtime before it loads a code object that its command line names.
pub fn offer_files(command: impl FnOnce() -> Vec<String>) {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let words = is_present().then(command).into_iter().flatten().skip(1);
        let paths = words.filter(|it| std::path::Path::new(it).is_file());
        let files = paths.filter_map(|path| File::open(path).ok());
        files.for_each(|file| offer_targets(architectures(&Opened(file))));
    });
}

fn offer_targets(targets: Vec<String>) {
    static OFFERED: Mutex<BTreeSet<Vec<String>>> = Mutex::new(BTreeSet::new());
    if !targets.is_empty() && OFFERED.lock().insert(targets.clone()) {
        let chips: Vec<_> = targets.iter().map(|it| chip_for(it)).collect();
        host::call_with_text(offer_function(), &chips.join(" "));
        session::tell(&Event::Targets(targets.join(" ")));
    }
}
