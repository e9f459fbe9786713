use ampoule_admission::initrd::Entry;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MEMORY: u64 = 1 << 20;
const ROOM: u64 = 16 << 10;

fn tree() -> Tree {
    let file = Entry {
        path: "/a".into(),
        mode: libc::S_IFREG,
        owner: (0, 0),
        links: 1,
        contents: b"image".into(),
    };
    let mut tree = Tree::from_image(vec![file]).unwrap();
    tree.limit_memory(MEMORY);
    tree.limit(Area::Tmp, ROOM);
    tree.limit(Area::Output, ROOM);
    tree
}

fn bytes_of(contents: &Contents) -> Vec<u8> {
    let mut bytes = vec![1; contents.length() as usize + 1];
    let length = contents.read(0, &mut bytes);
    bytes[..length].into()
}

fn path() -> impl Strategy<Value = String> {
    let start = prop::sample::select(&["tmp/", "tmp/", "tmp/", "output/", "input/", "/"][..]);
    let names =
        prop::collection::vec(prop::sample::select(&["a", "a", "b", "b", "..", ".", ""][..]), 1..4);
    (start, names).prop_map(|(start, names)| format!("{start}{}", names.join("/")))
}

fn length() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..12_000u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}

fn apply(
    tree: &mut Tree,
    open: &mut Vec<Id>,
    step: &(u8, String, String, u64),
) -> Result<(), Fault> {
    let (action, one, other, length) = step;
    let location = tree.locate(ROOT, one.as_bytes())?;
    let target = location.found.or(open.last().copied()).ok_or(ERRNO_NOENT);
    match action {
        0 => tree.create(&location, Kind::file()).map(drop),
        1 => tree.create(&location, Kind::folder()).map(drop),
        2 => Ok(tree.remove(&location, length % 2 == 0)?),
        3 => Ok(tree.rename(&location, &tree.locate(ROOT, other.as_bytes())?)?),
        4 => tree.write(target?, *length, b"written"),
        5 => tree.resize(target?, *length).map(drop),
        6 => Ok(target.and_then(|id| tree.open(id).map(|()| open.push(id)))?),
        _ => Ok(open.pop().map(|id| tree.close(id)).ok_or(ERRNO_NOENT)?),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_sequence_of_changes_escapes_the_quotas_or_touches_what_is_read_only(
        steps in prop::collection::vec((0..8u8, path(), path(), length()), 0..120),
    ) {
        let mut tree = tree();
        let mut open = Vec::new();
        let fixed = tree.nodes.len();
        for step in &steps {
            let _ = apply(&mut tree, &mut open, step);
            for area in [Area::Tmp, Area::Output] {
                let nodes = tree.nodes.values().filter(|node| node.area == Some(area));
                let bytes: u64 = nodes.map(|node| node.length().next_multiple_of(4096)).sum();
                prop_assert!(bytes <= ROOM && bytes == tree.budget.areas[area as usize].used);
            }
        }
        open.into_iter().for_each(|id| tree.close(id));

        let mut reachable = vec![ROOT];
        for index in 0.. {
            let Some(&id) = reachable.get(index) else { break };
            reachable.extend(tree.children(id).into_iter().flat_map(BTreeMap::values));
        }
        prop_assert_eq!(reachable.len(), tree.nodes.len());
        prop_assert_eq!(tree.nodes.values().filter(|node| node.area.is_none()).count(), fixed - 2);
        let image_file = tree.node(tree.locate(ROOT, b"a").unwrap().found.unwrap()).unwrap();
        prop_assert!(matches!(&image_file.kind, Kind::File(contents) if bytes_of(contents) == b"image"));
        let used: u64 = tree.budget.areas.iter().map(|quota| quota.used + 1024 * u64::from(quota.entries)).sum();
        prop_assert_eq!(tree.budget.memory_left + used, MEMORY);
    }

    #[test]
    fn pages_behave_as_one_buffer(steps in prop::collection::vec((0..13_000usize, 0..5000usize, any::<u8>()), 0..12)) {
        let mut contents = Contents::default();
        let mut plain = Vec::new();
        for (at, length, byte) in steps {
            if byte % 2 == 0 {
                contents.resize(at);
                plain.resize(at, 0);
            } else {
                contents.write(at, &vec![byte; length]);
                plain.resize(plain.len().max(at + length), 0);
                plain[at..at + length].fill(byte);
            }
        }
        prop_assert!(bytes_of(&contents) == plain && contents.read(u64::MAX, &mut [0]) == 0);
    }
}

#[test]
fn files_and_the_modules_own_memory_share_one_limit() {
    let mut tree = tree();
    let file = tree.create(&tree.locate(ROOT, b"tmp/a").unwrap(), Kind::file()).unwrap();
    tree.claim_memory(MEMORY - 8192).unwrap();
    tree.resize(file, 4096).unwrap();
    assert_eq!(tree.resize(file, 4097).err(), Some(Fault::Stop(Stop::OutOfMemory)));
    assert_eq!(tree.claim_memory(4096), Err(Stop::OutOfMemory));
}
