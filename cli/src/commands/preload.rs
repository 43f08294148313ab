//! `hrr preload`.

use hrr_engine::record::preload;

use super::flags::GpuChoice;
use crate::frontend::Cli;
use crate::terminal::print_lines;

#[derive(clap::Args)]
pub struct Preload {
    /// Which GPU AMD's runtime uses
    #[arg(long, default_value = "auto")]
    gpu: GpuChoice,
}

pub fn run(cli: &Cli, args: &Preload) -> anyhow::Result<u8> {
    print_lines([preload(cli, args.gpu.into())?.to_string_lossy().into_owned()])?;
    Ok(0)
}
