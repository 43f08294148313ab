//! Checks the kernels that the user wants to take from other code objects.

use std::path::Path;

use hrr_api::Api;
use hrr_api::code_object::{self, Source, Stored, chip_of};
use hrr_format::Trace;
use hrr_playback::Replacement;

use crate::error::{Error, Result};

/// Each of `given` is `NAME=FILE`.
pub fn replacements(trace: &Trace, given: &[String]) -> Result<Vec<Replacement>> {
    given.iter().map(|text| replacement(trace, text)).collect()
}

fn replacement(trace: &Trace, text: &str) -> Result<Replacement> {
    let (name, file) =
        text.split_once('=').ok_or_else(|| Error::ReplacementWithoutFile(text.into()))?;
    let file = Path::new(file);
    let image = file.is_file().then(|| std::fs::read(file).ok()).flatten();
    let image = image.ok_or_else(|| Error::ReplacementUnreadable(file.into()))?;
    let mut kernels = hrr_analysis::kernel_names(trace, name)?.into_iter();
    let kernel = match (kernels.next(), kernels.next()) {
        (None, _) => return Err(Error::NoSuchKernel(name.into())),
        (Some(only), None) => only,
        (Some(first), Some(second)) => {
            return Err(Error::AmbiguousKernel { name: name.into(), first, second });
        }
    };
    if code_object::size(&[&image[..], &[0]].concat()[..])
        .is_none_or(|size| size > image.len() as u64 + 1)
    {
        return Err(Error::ReplacementCutShort(file.into()));
    } else if Api::of_trace(trace).behaviour.code_describes_arguments {
        check_arguments(trace, &kernel, &image, file)?;
    }
    Ok(Replacement { kernel, file: file.into() })
}

/// Fails unless `image` has the kernel, with arguments of the recorded sizes. AMD's runtime would
/// abort on a kernel that is missing, and misread other arguments.
fn check_arguments(trace: &Trace, kernel: &str, image: &dyn Source, file: &Path) -> Result<()> {
    let chip = trace.header.device.as_ref().map_or("", |it| chip_of(&it.architecture));
    let Some(sizes) = code_object::argument_sizes(image, chip).remove(kernel) else {
        return Err(Error::ReplacementLacksKernel { file: file.into(), kernel: kernel.into() });
    };
    for image in hrr_api::used_code(trace)? {
        if let Some(own) = code_object::argument_sizes(&Stored::new(trace, &image), chip)
            .remove(kernel)
            .filter(|own| *own != sizes)
        {
            return Err(Error::ReplacementArguments {
                file: file.into(),
                kernel: kernel.into(),
                recorded: own,
                given: sizes,
            });
        }
    }
    Ok(())
}
