//! Lets a trace with compressed code replay on a runtime from before that compression.

use std::sync::Once;

use hrr_api::BundleSupport;
use hrr_api::code_object::compressed;
use hrr_format::Device;

use super::Library;

/// What the replay's runtime can load, if that is less than the recording's could. Otherwise nothing
/// is unpacked, so that a load that failed in the recording fails again.
#[derive(Clone, Copy)]
pub struct Unpacker(Option<BundleSupport>);

impl Unpacker {
    pub fn new(recorded: Option<&Device>, library: Library) -> Self {
        let recorded = recorded.map(|device| BundleSupport::of_version(&device.runtime_version));
        let here = BundleSupport::of_exports(|name| library.symbol(name).is_some());
        Self((Some(here) < recorded).then_some(here))
    }

    /// Unpacks a code object only if the runtime cannot, as its own unpacking is under test too.
    pub fn loadable(self, image: Vec<u8>) -> Vec<u8> {
        static NOTICE: Once = Once::new();
        let is_too_new = self.0.is_some_and(|here| {
            here == BundleSupport::None || compressed::version(&image[..]) != Some(2)
        });
        let Some(plain) = is_too_new.then(|| compressed::unpack(&image)).flatten() else {
            return image;
        };
        NOTICE.call_once(|| {
            eprintln!(
                "hrr: this runtime cannot load the trace's compressed code, so hrr unpacks it"
            );
        });
        plain
    }
}
