//! Installs the last commit in both ways, and uses what that gives with the checkout gone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The manual's commands that build or install, as it shows them. `tests/cli/manual.rs` looks for each here.
const INSTALL: &str = "cargo install --locked --git \"$REPOSITORY\"";
const DEMO: &str = "./do demo";
const DIST: &str = "./do dist";
const BENCH: &str = "./do bench interpreter";
const UNPACK: &str = "tar -xf hrr-*-x86_64-linux.tar.gz -C ~/.local --strip-components 1";
/// Those that run this very test, need an NVIDIA GPU or gigabytes of libraries, or install what it has already.
const _ELSEWHERE: [&str; 6] = [
    "./do test",
    "./do check",
    "./do libraries",
    "./do nvidia",
    "./do frameworks",
    "sudo apt-get update && sudo apt-get install -y libamdhip64-dev",
];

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

    // They share a build folder, which saves compiling the dependencies twice.
    let mut cargo = shell(top, INSTALL);
    cargo
        .env("REPOSITORY", format!("file://{}", checkout.display()))
        .env("CARGO_INSTALL_ROOT", top.join("cargo"));
    succeeds(cargo.env("CARGO_TARGET_DIR", checkout.join("target")));
    assert!(succeeds(&mut shell(&checkout, DEMO)).contains("VERIFIED"));
    assert!(succeeds(&mut shell(&checkout, BENCH)).contains("saxpy"));
    succeeds(&mut shell(&checkout, DIST));
    succeeds(&mut shell(
        top,
        "mv checkout/target/dist/*.tar.gz checkout/target/demo/vector_add .; rm -rf checkout; mkdir -p home/.local",
    ));
    succeeds(shell(top, UNPACK).env("HOME", top.join("home")));
    assert!(
        ["share/man/man1/hrr.1", "include/hrr.h", "share/doc/hrr/LICENSE-MIT"]
            .iter()
            .all(|file| top.join("home/.local").join(file).is_file())
    );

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
