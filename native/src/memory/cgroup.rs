//! The memory limit of the process's control group, which is how a container's limit is set.

use std::path::Path;

use procfs_core::process::MountInfo;
use procfs_core::{FromBufRead, ProcessCGroups};

/// The lowest limit on this process's cgroup and those above it, in bytes. Version 1 reports no
/// limit as a huge one.
pub fn memory_limit() -> Option<u64> {
    limit_in(|path| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned()))
}

fn limit_in(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let cgroups = read(Path::new("/proc/self/cgroup"))?;
    let cgroups = ProcessCGroups::from_buf_read(cgroups.as_bytes()).ok()?.0;
    // Where both versions are mounted, the memory controller is in version 1 if it is listed there.
    let version_1 = cgroups.iter().find(|group| group.controllers.iter().any(|it| it == "memory"));
    let cgroup = version_1.or_else(|| cgroups.iter().find(|group| group.hierarchy == 0))?;

    let limit_under = |mount: MountInfo| {
        // A container often mounts only its own part of the hierarchy. Systemd's names have
        // backslashes, which the list of mounts escapes.
        let root = mount.root.replace("\\040", " ").replace("\\134", "\\");
        let path = Path::new(&cgroup.pathname).strip_prefix(root).ok()?;
        let read_in = |folder: &Path, name| read(&mount.mount_point.join(folder).join(name));
        match (mount.fs_type.as_str(), version_1) {
            // This figure covers the cgroups above, even those that the container cannot see.
            ("cgroup", Some(_)) => read_in(path, "memory.stat")?
                .lines()
                .find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok()),
            ("cgroup2", None) => path
                .ancestors()
                .filter_map(|folder| read_in(folder, "memory.max")?.trim().parse().ok())
                .min(),
            _ => None,
        }
    };
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    mounts.lines().filter_map(|line| limit_under(MountInfo::from_line(line).ok()?)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_2: &str = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn limit_of(cgroups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let process = [("/proc/self/cgroup", cgroups), ("/proc/self/mountinfo", mounts)];
        limit_in(|path| {
            let file = process.iter().chain(files).find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| format!("{text}\n"))
        })
    }

    #[test]
    fn in_version_2_the_lowest_limit_on_the_way_up_counts() {
        let files = [
            ("/cg/a/memory.max", "900"),
            ("/cg/a/b/memory.max", "300"),
            ("/cg/a/b/c/memory.max", "max"),
            ("/cg/a/other/memory.max", "100"),
            ("/cg/free/memory.max", "max"),
        ];
        assert_eq!(limit_of("0::/a/b/c", VERSION_2, &files), Some(300));
        assert_eq!(limit_of("0::/a", VERSION_2, &files), Some(900));
        assert_eq!(limit_of("0::/free", VERSION_2, &files), None);
    }

    #[test]
    fn a_container_finds_its_limit_at_the_top_of_its_mount() {
        let files = [("/cg/memory.max", "300")];
        assert_eq!(limit_of("0::/", VERSION_2, &files), Some(300));

        let part = r"30 20 0:26 /pods/a\134x2db /cg rw - cgroup2 cgroup2 rw";
        assert_eq!(limit_of(r"0::/pods/a\x2db", part, &files), Some(300));
        assert_eq!(limit_of("0::/elsewhere", part, &files), None);
    }

    #[test]
    fn version_1_is_read_where_it_has_the_memory_controller() {
        let mounts = format!(
            "{VERSION_2}\nnonsense\n31 20 0:27 /docker/x /cpu rw - cgroup cgroup rw,cpu\n\
             32 20 0:28 /docker/x /memory rw - cgroup cgroup rw,memory"
        );
        let stat = "cache 0\nhierarchical_memory_limit 300\nhierarchical_memsw_limit 600";
        let files = [("/memory/job/memory.stat", stat), ("/cg/docker/x/memory.max", "100")];
        let cgroups = "5:cpu:/docker/x\n4:memory:/docker/x/job\n0::/docker/x";
        assert_eq!(limit_of(cgroups, &mounts, &files), Some(300));
    }
}
