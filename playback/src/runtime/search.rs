//! Where runtimes are looked for. A trace may say which version it prefers, but never names a file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use hrr_api::Api;

/// Where the dynamic linker looks last, on Debian and on Red Hat.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];

/// The folders of the runtimes in the dynamic linker's cache, in its order.
static CACHED_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let listing = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout);
    let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
    let runtimes =
        listing.lines().filter(|line| Api::ALL.iter().any(|api| line.contains(api.library_prefix)));
    let paths =
        runtimes.filter(|line| line.contains("x86-64")).filter_map(|line| line.split_once(" => "));
    paths.filter_map(|(_, path)| Some(Path::new(path).parent()?.into())).collect()
});

/// A file name to look for.
enum Name {
    Exact(String),
    /// For a Python wheel's copy of a runtime, which has a hash in its name.
    StartsWith(&'static str),
}

impl Name {
    /// The names of a runtime, the best first. `version` is the one to prefer.
    fn all(api: &'static Api, version: Option<&str>) -> Vec<Self> {
        let exact = api.file_names(version).into_iter().map(Self::Exact);
        exact.chain(api.wheel_prefix.map(Self::StartsWith)).collect()
    }

    fn within(&self, folder: &Path) -> Option<PathBuf> {
        let path = match self {
            Self::Exact(name) => folder.join(name),
            Self::StartsWith(prefix) => {
                let entries = folder.read_dir().ok()?.flatten();
                let renamed =
                    entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
                renamed.map(|entry| entry.path()).max()?
            }
        };
        path.is_file().then_some(path)
    }
}

/// The runtime in a ROCm prefix, or in a folder of libraries.
pub fn runtime_under(prefix: &Path, api: &'static Api, version: Option<&str>) -> Option<PathBuf> {
    let folders = ["lib", "lib64", "lib/x86_64-linux-gnu", "."].map(|folder| prefix.join(folder));
    Name::all(api, version).iter().find_map(|name| folders.iter().find_map(|it| name.within(it)))
}

/// The installed runtimes, the best first: under `ROCM_PATH`, where the dynamic linker looks, and
/// under `/opt/rocm`.
pub fn installed_runtimes(
    api: &'static Api,
    version: Option<&str>,
) -> impl Iterator<Item = PathBuf> {
    let named =
        std::env::var_os("ROCM_PATH").and_then(|it| runtime_under(it.as_ref(), api, version));
    let linked = Name::all(api, version).into_iter().filter_map(|name| {
        let listed = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        // To the dynamic linker, an empty entry is the current folder.
        let listed = listed
            .iter()
            .flat_map(std::env::split_paths)
            .find_map(|it| name.within(&Path::new(".").join(it)));
        listed
            .or_else(|| CACHED_FOLDERS.iter().find_map(|folder| name.within(folder)))
            .or_else(|| SYSTEM_FOLDERS.iter().find_map(|folder| name.within(folder.as_ref())))
    });
    named.into_iter().chain(linked).chain(runtime_under("/opt/rocm".as_ref(), api, version))
}
