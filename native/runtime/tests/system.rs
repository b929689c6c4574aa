//! A client in a service whose control group has a limit. The kernel's files are the test's own.

use std::fs;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;
use crate::runtime::memory::{Copies, pressure};
use exla_compute::memory::{Form, Keep, Wanted};

const MIB: usize = 1 << 20;
const GROUP: &str = "sys/fs/cgroup/system.slice/app.service";

/// It may have 1,024 MiB, of which 32 are left to the VM.
struct Service(TempDir, Arc<Client>);

impl Service {
    fn using(mib: usize) -> Result<Self> {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        };
        write("proc/meminfo", "MemTotal: 67108864 kB\n");
        write("proc/self/cgroup", "0::/system.slice/app.service\n");
        write(&format!("{GROUP}/memory.max"), &(1024 * MIB).to_string());
        let settings = Settings {
            plugin: env!("INSTALLED_PLUGIN").into(),
            host_devices: Some(1),
            packed_limit: usize::MAX,
            system_root: Some(root.path().into()),
            ..Default::default()
        };
        let service = Self(root, Client::create(settings)?);
        service.uses(mib);
        Ok(service)
    }

    fn uses(&self, mib: usize) {
        let [staging, file] =
            ["next", "memory.current"].map(|name| self.0.path().join(GROUP).join(name));
        fs::write(&staging, (mib * MIB).to_string())
            .and_then(|()| fs::rename(staging, file))
            .unwrap();
    }

    fn refuses(&self, mib: usize) -> bool {
        let refusal = self.1.pool.reserve(Need::fresh(mib * MIB)).err();
        refusal.is_some_and(
            |error| matches!(error, Error::OverSystem { total, .. } if total == 1024 * MIB),
        )
    }

    fn pack(&self, copies: &Copies, mib: usize) -> bool {
        let pool = &self.1.pool;
        let wanted = Wanted { form: Form([0; 8]), keep: Keep::AtOnce, size: mib * MIB };
        copies
            .get(&pool.packed, || pool.room_for_copies(), wanted, &mut |_| pressure::watch(pool))
            .is_some()
    }
}

#[test]
fn a_run_is_refused_if_its_temporaries_do_not_fit_beside_the_rest_of_the_vm() -> Result<()> {
    let service = Service::using(100)?;
    let outer_product = compile(
        &service.1,
        "
func.func @main() -> tensor<4096x2xf32> {
  %x = stablehlo.iota dim = 0 : tensor<4096x2xf32>
  %outer = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1]
    : (tensor<4096x2xf32>, tensor<4096x2xf32>) -> tensor<4096x4096xf32>
  %y = stablehlo.dot_general %outer, %x, contracting_dims = [1] x [0]
    : (tensor<4096x4096xf32>, tensor<4096x2xf32>) -> tensor<4096x2xf32>
  return %y : tensor<4096x2xf32>
}",
    )?;
    let run = || outer_product.prepare::<Shared>(0, vec![vec![]])?.execute(0, 1);
    run()?;
    service.uses(950);
    assert!(run().is_err_and(|error| error.is_refusal()));
    service.uses(100);
    run().map(drop)
}

#[test]
fn what_has_been_granted_counts_once_whether_or_not_it_is_in_use_yet() -> Result<()> {
    let service = Service::using(100)?;
    let _running = service.1.pool.reserve(Need::fresh(600 * MIB))?;
    for used in [100, 400, 700] {
        service.uses(used);
        assert!(service.refuses(300) && !service.refuses(290));
    }
    Ok(())
}

#[test]
fn small_requests_are_refused_too_once_they_add_up() -> Result<()> {
    let service = Service::using(1000)?;
    let mut outcomes = (0..300).map(|_| place(&service.1, &Shared::sevens(8)));
    assert!(outcomes.any(|outcome| outcome.is_err_and(|error| error.is_refusal())));
    service.uses(100);
    place(&service.1, &Shared::sevens(8)).map(drop)
}

#[test]
fn packed_copies_take_half_of_what_is_free_and_give_way() -> Result<()> {
    let service = Service::using(892)?;
    let copies = Copies::default();
    let packed = || service.1.pool.packed.bytes();
    assert!(!service.pack(&Copies::default(), 51) && service.pack(&copies, 50));
    service.uses(942);
    assert!(!service.refuses(90) && packed() == 0);

    service.uses(892);
    assert!(!service.refuses(32) && service.pack(&copies, 50));
    // The VM grows, and asks nobody.
    service.uses(990);
    let deadline = Instant::now() + Duration::from_secs(10);
    while packed() > 0 {
        assert!(Instant::now() < deadline);
        std::thread::yield_now();
    }
    Ok(())
}

#[test]
fn a_compilation_is_given_up_before_the_kernel_kills_anything() -> Result<()> {
    let service = Service::using(1000)?;
    service.1.pool.budget.check_margin()?;
    service.uses(1010);
    assert!(matches!(service.1.pool.budget.check_margin(), Err(Error::NearlyFull { .. })));
    Ok(())
}
