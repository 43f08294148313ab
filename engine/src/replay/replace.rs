//! Reads `--replace-kernel NAME=FILE`.

use std::path::Path;

use anyhow::{Context, bail};
use hrr_api::code_object::{self, Source, Stored, chip_of};
use hrr_format::{Platform, Trace};
use hrr_playback::Replacement;

/// An AMD runtime would abort on a kernel that is missing, and misread other arguments.
fn check_arguments(
    trace: &Trace,
    kernel: &str,
    image: &dyn Source,
    file: &Path,
) -> anyhow::Result<()> {
    let chip = trace.header.device.as_ref().map_or("", |it| chip_of(&it.architecture));
    let Some(sizes) = code_object::argument_sizes(image, chip).remove(kernel) else {
        bail!(
            "{} has no kernel {kernel}; give it the same name and parameters, and build it with hipcc --genco",
            file.display()
        );
    };
    for image in hrr_api::used_code(trace)? {
        if let Some(own) = code_object::argument_sizes(&Stored::new(trace, &image), chip)
            .remove(kernel)
            .filter(|own| *own != sizes)
        {
            bail!(
                "the arguments of {kernel} have {own:?} bytes, and in {} {sizes:?}; give it the same parameters",
                file.display()
            );
        }
    }
    Ok(())
}

pub fn replacements(trace: &Trace, given: &[String]) -> anyhow::Result<Vec<Replacement>> {
    let replacement = |text: &String| {
        let (name, file) = text
            .split_once('=')
            .with_context(|| format!("--replace-kernel {text} names no file; give NAME=FILE"))?;
        let file = Path::new(file);
        let image = if file.is_file() {
            std::fs::read(file)
        } else {
            Err(std::io::ErrorKind::NotFound.into())
        };
        let image = image
            .ok()
            .with_context(|| format!("cannot read {}; check the path", file.display()))?;
        let kernel = match &Vec::from_iter(hrr_analysis::kernel_names(trace, name)?)[..] {
            [] => bail!(
                "the trace has no kernel {name}; `hrr dump --function Launch` shows those that ran"
            ),
            [only] => only.clone(),
            [first, second, ..] => bail!(
                "several kernels answer to {name}; give one symbol, such as {first} or {second}"
            ),
        };
        if code_object::size(&[&image[..], &[0]].concat()[..])
            .is_none_or(|size| size > image.len() as u64 + 1)
        {
            bail!("{} is cut short; build it again", file.display());
        } else if trace.header.process.platform == Platform::Amd {
            check_arguments(trace, &kernel, &image, file)?;
        }
        Ok(Replacement { kernel, file: file.into() })
    };
    given.iter().map(replacement).collect()
}
