//! Installs the last commit in every way, and uses what that gives with the checkout gone.

#[path = "harness/install_steps.rs"]
mod install_steps;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use install_steps::{Place, STEPS};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{Endianness, elf};

/// The Python environments that get the source's URL and the wheel.
const ENVIRONMENTS: [&str; 2] = ["from-source", "from-wheel"];

const PYTHON_SCRIPT: &str = "
import hrr
trace = hrr.open('trace.hrr', gpu='soft')
print(trace.replay().verdict, trace.launches('add')[0].after(2)[:2].tolist())";

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stdout
}

fn shell(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-ec", line]).current_dir(folder);
    command
}

/// The versions of glibc's symbols that a file needs, if it is ELF for x86-64.
fn glibc_versions(bytes: &[u8]) -> Option<BTreeSet<Vec<u32>>> {
    let file = ElfFile64::<Endianness>::parse(bytes).ok()?;
    let (endian, sections) = (file.endian(), file.elf_section_table());
    (file.elf_header().e_machine(endian) == elf::EM_X86_64).then_some(())?;
    let (mut libraries, link) =
        sections.iter().find_map(|it| it.gnu_verneed(endian, bytes).unwrap())?;
    let (strings, mut versions) = (sections.strings(endian, bytes, link).unwrap(), BTreeSet::new());
    while let Some((_, mut needed)) = libraries.next().unwrap() {
        while let Some(version) = needed.next().unwrap() {
            let name = str::from_utf8(version.name(endian, strings).unwrap()).unwrap();
            // One that is no number, such as GLIBC_ABI_DT_RELR, is newer than 2.28.
            let numbers =
                |it: &str| it.split('.').map(|it| it.parse().unwrap_or(u32::MAX)).collect();
            versions.extend(name.strip_prefix("GLIBC_").map(numbers));
        }
    }
    Some(versions)
}

/// Checks every program and library under a folder, also those inside other files. Returns how many.
fn count_built_for_old_glibc(folder: &Path) -> usize {
    let mut count = 0;
    for path in succeeds(Command::new("find").arg(folder).args(["-type", "f"])).lines() {
        let bytes = fs::read(path).unwrap();
        let starts = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&elf::ELFMAG));
        for versions in starts.filter_map(|at| glibc_versions(&bytes[at..])) {
            assert!(versions.iter().all(|it| *it <= vec![2, 28]), "{path} needs {versions:?}");
            count += 1;
        }
    }
    count
}

fn the_release_runs_on_old_glibc(top: &Path) {
    succeeds(&mut shell(top, "/usr/bin/python3 -m zipfile -e checkout/target/dist/*.whl unzipped"));
    // The command and its two libraries, and in the wheel the module with its software GPU.
    assert_eq!(count_built_for_old_glibc(&top.join("home/.local")), 3);
    assert!(count_built_for_old_glibc(&top.join("unzipped")) >= 5);
    let old = top.join("checkout/target/sysroot/x86_64-conda-linux-gnu/sysroot/lib64");
    // The system's libgcc needs the system's glibc. The one beside conda-forge's ROCm does not.
    let libraries =
        format!("{}:{}/../target/rocm/6.3.3/lib", old.display(), env!("CARGO_MANIFEST_DIR"));
    let mut hrr = Command::new(old.join("ld-2.28.so"));
    hrr.args(["--library-path", &libraries]).arg(top.join("home/.local/bin/hrr"));
    succeeds(hrr.arg("verify").arg(top.join("checkout/target/demo/trace.hrr")));
}

#[test]
fn pip_cargo_and_the_archive_all_give_a_working_hrr() {
    let folder = tempfile::tempdir().unwrap();
    let (top, source) = (folder.path(), Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
    succeeds(Command::new("git").args(["clone", "-q"]).arg(source).arg(top.join("checkout")));
    let checkout = top.join("checkout");
    succeeds(&mut shell(&checkout, "git switch -qC installed"));

    fs::create_dir_all(top.join("home/.local")).unwrap();
    let [from_source, from_wheel] = ENVIRONMENTS.map(|name| {
        succeeds(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(top.join(name)));
        format!("{}:{}", top.join(name).join("bin").display(), std::env::var("PATH").unwrap())
    });
    for (line, place, printed) in STEPS {
        let mut step = shell(top, line);
        match place {
            // Sharing the checkout's build folder saves compiling the dependencies twice.
            Place::Outside => step
                .env("REPOSITORY", format!("file://{}", checkout.display()))
                .env("PATH", &from_source)
                .env("CARGO_INSTALL_ROOT", top.join("cargo"))
                .env("CARGO_TARGET_DIR", checkout.join("target")),
            Place::Checkout => step.current_dir(&checkout),
            Place::Archive => {
                // pip may find its index in the real home folder.
                step.envs(line.contains('~').then(|| ("HOME", top.join("home"))));
                step.current_dir(checkout.join("target/dist")).env("PATH", &from_wheel)
            }
        };
        assert!(succeeds(&mut step).contains(printed), "`{line}` does not print {printed:?}");
    }
    the_release_runs_on_old_glibc(top);
    succeeds(&mut shell(
        top,
        "diff -r checkout/docs home/.local/share/doc/hrr/docs; mv checkout/target/demo/vector_add .; rm -rf checkout",
    ));
    for file in [
        "share/man/man1/hrr.1",
        "include/hrr.h",
        "share/doc/hrr/LICENSE-MIT",
        "share/doc/hrr/CONTRIBUTING.md",
    ] {
        assert!(top.join("home/.local").join(file).is_file(), "the archive lacks {file}");
    }

    for name in ENVIRONMENTS {
        let bin = top.join(name).join("bin");
        let capture = ["capture", "--gpu=soft", "--force", "./vector_add"];
        succeeds(Command::new(bin.join("hrr")).args(capture).current_dir(top));
        let mut python = Command::new(bin.join("python"));
        let printed = succeeds(python.args(["-c", PYTHON_SCRIPT]).current_dir(top));
        assert_eq!(printed, "verified [7000.75, 7002.75]\n");
    }

    // Several at once, with a home that cannot be written. Only root can be several users.
    fs::create_dir(top.join("tmp")).unwrap();
    for (path, mode) in [("", 0o755), ("tmp", 0o1777), ("home", 0o555)] {
        fs::set_permissions(top.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    std::thread::scope(|scope| {
        for (nth, prefix) in (0..).zip(["cargo", "home/.local"].repeat(3)) {
            scope.spawn(move || {
                let mut hrr = Command::new(top.join(prefix).join("bin/hrr"));
                hrr.args(["roundtrip", "--gpu=soft", "./vector_add"]).current_dir(top).env_clear();
                hrr.env("HOME", top.join("home"))
                    .env("TMPDIR", top.join("tmp"))
                    .env("PATH", "/usr/bin:/bin");
                if rustix::process::geteuid().is_root() {
                    hrr.uid(60_000 + nth / 2).gid(60_000);
                }
                assert!(succeeds(&mut hrr).contains("4000 bytes in 1 readback matched"));
            });
        }
    });
    fs::set_permissions(top.join("home"), fs::Permissions::from_mode(0o755)).unwrap();
}
