//! How much memory this process may have: the machine's, or less under a control group's limit.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// Where one version of control groups keeps its figures.
struct Version {
    mount: &'static str,
    /// How `/proc/self/cgroup` names the hierarchy.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for pages that the kernel drops before it kills anything.
    reclaimable: &'static [&'static str],
}

const VERSIONS: [Version; 2] = [
    Version {
        mount: "sys/fs/cgroup",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
    Version {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
];

pub struct SystemMemory {
    meminfo: PathBuf,
    /// The process's own and all above it, since the limit of each applies.
    groups: Vec<(PathBuf, &'static Version)>,
}

impl SystemMemory {
    /// By the files under `root`.
    pub fn under(root: &Path) -> Self {
        let memberships = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let mut groups = Vec::new();
        for version in &VERSIONS {
            // In a container only the end of this path may be mounted, and then at the top.
            let own = Path::new(version.group_in(&memberships).unwrap_or_default());
            let folders = own.ancestors().map(|group| root.join(version.mount).join(group));
            let limited = folders.filter(|folder| folder.join(version.limit).exists());
            groups.extend(limited.map(|folder| (folder, version)));
        }
        Self { meminfo: root.join("proc/meminfo"), groups }
    }

    /// The bytes that the process may have in all, and how many of them nothing has yet.
    pub fn measure(&self) -> Option<(usize, usize)> {
        let meminfo = read_to_string(&self.meminfo).ok()?;
        let bytes = |name| field(&meminfo, name).map(|kib| kib * 1024);
        let machine = bytes("MemTotal:")?;
        // Not MemAvailable, which takes some caches for used, as that of ZFS.
        let used: usize = ["AnonPages:", "Shmem:"].into_iter().filter_map(bytes).sum();
        let unused = (machine + bytes("SwapFree:").unwrap_or(0)).saturating_sub(used);

        let groups = self.groups.iter();
        let limits = groups.filter_map(|(folder, version)| version.measure(folder, machine));
        Some(
            limits
                .fold((machine, unused), |least, each| (least.0.min(each.0), least.1.min(each.1))),
        )
    }
}

impl Version {
    fn group_in<'a>(&self, memberships: &'a str) -> Option<&'a str> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == self.controller).then_some(path)
        })
    }

    /// A group without a limit says "max", or gives a huge number.
    fn measure(&self, folder: &Path, machine: usize) -> Option<(usize, usize)> {
        let number = |file| read_to_string(folder.join(file)).ok()?.trim().parse::<usize>().ok();
        let limit = number(self.limit).filter(|&limit| limit < machine)?;
        let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let reclaimable = self.reclaimable.iter().filter_map(|name| field(&stat, name)).sum();
        let used = number(self.usage).unwrap_or(0).saturating_sub(reclaimable);
        Some((limit, limit.saturating_sub(used)))
    }
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    fn measure(files: &[(&str, String)]) -> (usize, usize) {
        let root = tempfile::tempdir().unwrap();
        let meminfo = "MemTotal: 16777216 kB\nAnonPages: 1048576 kB\nShmem: 1048576 kB\n";
        for (path, text) in [("proc/meminfo", meminfo.into())].iter().chain(files) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        SystemMemory::under(root.path()).measure().unwrap()
    }

    fn gib(count: usize) -> String {
        format!("{}\n", count * GIB)
    }

    #[test]
    fn without_a_limit_it_is_the_machine() {
        let files = [
            ("sys/fs/cgroup/memory.max", "max\n".into()),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n".into()),
        ];
        assert_eq!(measure(&files), (16 * GIB, 14 * GIB));
    }

    #[test]
    fn a_service_has_the_limit_of_its_own_group_and_can_take_its_cache() {
        let files = [
            ("proc/self/cgroup", "0::/system.slice/app.service\n".into()),
            ("sys/fs/cgroup/system.slice/memory.max", "max\n".into()),
            ("sys/fs/cgroup/system.slice/app.service/memory.max", gib(4)),
            ("sys/fs/cgroup/system.slice/app.service/memory.current", gib(3)),
            (
                "sys/fs/cgroup/system.slice/app.service/memory.stat",
                format!("anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}\n"),
            ),
        ];
        assert_eq!(measure(&files), (4 * GIB, 3 * GIB));
    }

    #[test]
    fn what_its_neighbours_use_counts_against_a_limit_above_it() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/\n4:hugetlb,memory:/pod/app\n0::/\n".into()),
            ("sys/fs/cgroup/memory/pod/memory.limit_in_bytes", gib(8)),
            ("sys/fs/cgroup/memory/pod/memory.usage_in_bytes", gib(7)),
            ("sys/fs/cgroup/memory/pod/app/memory.limit_in_bytes", gib(4)),
            ("sys/fs/cgroup/memory/pod/app/memory.usage_in_bytes", gib(1)),
        ];
        assert_eq!(measure(&files), (4 * GIB, GIB));
    }

    #[test]
    fn a_container_finds_its_group_at_the_top() {
        let files =
            [("proc/self/cgroup", "0::/docker/1f\n".into()), ("sys/fs/cgroup/memory.max", gib(2))];
        assert_eq!(measure(&files), (2 * GIB, 2 * GIB));
    }
}
