//! Installs the last commit in both ways, and uses what that gives with the checkout gone.

#[path = "harness/install_steps.rs"]
mod install_steps;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use install_steps::{Place, STEPS};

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

#[test]
fn cargo_and_the_archive_both_give_a_working_hrr() {
    let folder = tempfile::tempdir().unwrap();
    let (top, source) = (folder.path(), Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
    succeeds(Command::new("git").args(["clone", "-q"]).arg(source).arg(top.join("checkout")));
    let checkout = top.join("checkout");
    succeeds(&mut shell(&checkout, "git switch -qC installed"));

    fs::create_dir_all(top.join("home/.local")).unwrap();
    for (line, place, printed) in STEPS {
        let mut step = shell(top, line);
        match place {
            // Sharing the checkout's build folder saves compiling the dependencies twice.
            Place::Outside => step
                .env("REPOSITORY", format!("file://{}", checkout.display()))
                .env("CARGO_INSTALL_ROOT", top.join("cargo"))
                .env("CARGO_TARGET_DIR", checkout.join("target")),
            Place::Checkout => step.current_dir(&checkout),
            Place::Archive => {
                step.current_dir(checkout.join("target/dist")).env("HOME", top.join("home"))
            }
        };
        assert!(succeeds(&mut step).contains(printed), "`{line}` does not print {printed:?}");
    }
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
