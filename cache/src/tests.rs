use super::*;
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

fn cache(most_bytes: u64) -> (tempfile::TempDir, Cache) {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache { folder: folder.path().join("cache"), most_bytes, patience: Duration::MAX };
    (folder, cache)
}

fn key(name: &str) -> Key {
    Key::of([name.as_bytes()])
}

/// The contents, and whether they had to be made.
fn fetch(cache: &Cache, name: &str, contents: &[u8]) -> (Vec<u8>, bool) {
    let mut search = cache.search(key(name));
    loop {
        match search.look().unwrap() {
            Lookup::Found(found) => return (found, false),
            Lookup::Busy => thread::yield_now(),
            Lookup::Missing(vacancy) => return vacancy.fill(contents).map(|()| (contents.to_vec(), true)).unwrap(),
        }
    }
}

#[test]
fn many_at_once_make_each_entry_once() {
    let ((_folder, cache), made) = (cache(1 << 30), AtomicUsize::new(0));
    let fetch_all = || {
        for name in (0..50).map(|number| number.to_string()) {
            let (contents, is_new) = fetch(&cache, &name, name.as_bytes());
            assert_eq!(contents, name.as_bytes());
            made.fetch_add(is_new.into(), Relaxed);
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(fetch_all))));
    assert_eq!((made.into_inner(), fs::read_dir(&cache.folder).unwrap().count()), (50, 50));
}

#[test]
fn a_damaged_entry_is_made_again() {
    let (_folder, cache) = cache(1 << 30);
    fetch(&cache, "a", b"first");
    fetch(&cache, "b", b"other");
    let [good, other] = ["a", "b"].map(|name| fs::read(cache.entry(key(name))).unwrap());
    let flipped = (0..good.len()).map(|at| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat());
    for damaged in flipped.chain((0..good.len()).map(|end| good[..end].to_vec())).chain([other]) {
        fs::write(cache.entry(key("a")), damaged).unwrap();
        assert_eq!(fetch(&cache, "a", b"first"), (b"first".to_vec(), true));
    }
}

#[test]
fn the_entry_used_longest_ago_makes_room_and_other_files_stay() {
    let (_folder, cache) = cache(2 * eviction::charge(0));
    for (name, age) in [("a", 200), ("b", 100)] {
        fetch(&cache, name, b"x");
        let then = SystemTime::now() - Duration::from_secs(age);
        File::open(cache.entry(key(name))).unwrap().set_modified(then).unwrap();
    }
    fs::write(cache.folder.join("notes.compiled"), vec![0; 1 << 20]).unwrap();
    let [killed, elsewhere] = ["killed", "elsewhere"].map(|name| cache.folder.join(format!("{}.part.x", key(name))));
    File::create(&killed).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::write(&elsewhere, b"what another host is writing").unwrap();
    fetch(&cache, "a", b"x");
    fetch(&cache, "c", b"x");
    fetch(&cache, "too large", &vec![0; 1 << 20]);
    assert_eq!(["a", "b", "c", "too large"].map(|name| cache.entry(key(name)).exists()), [true, false, true, false]);
    assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 4);
    assert_eq!([killed.exists(), elsewhere.exists()], [false, true]);
}

#[test]
fn a_claim_that_is_given_up_passes_on() {
    let (_folder, cache) = cache(1 << 30);
    let claim = cache.search(key("a")).look().unwrap();
    assert!(matches!(cache.search(key("a")).look().unwrap(), Lookup::Busy));
    drop(claim);
    assert_eq!([fetch(&cache, "a", b"x"), fetch(&cache, "a", b"y")], [(b"x".to_vec(), true), (b"x".to_vec(), false)]);
}

#[test]
fn a_claim_that_shows_no_life_is_taken_over() {
    let (_folder, mut cache) = cache(1 << 30);
    fetch(&cache, "first", b"makes the folder");
    File::create(cache.claim(key("old"))).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(fetch(&cache, "old", b"x"), (b"x".to_vec(), true));
    cache.patience = Duration::from_millis(20);
    fs::write(cache.claim(key("stopped")), b"7 3").unwrap();
    assert_eq!(fetch(&cache, "stopped", b"x"), (b"x".to_vec(), true));
}

#[test]
fn a_holder_shows_life_and_may_finish_after_being_taken_over() {
    let (_folder, mut cache) = cache(1 << 30);
    cache.patience = Duration::ZERO;
    let Lookup::Missing(slow) = cache.search(key("a")).look().unwrap() else { panic!("nobody has made it") };
    let beat = || fs::read(cache.claim(key("a"))).unwrap();
    let first = beat();
    while beat() == first {
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(fetch(&cache, "a", b"x"), (b"x".to_vec(), true));
    slow.fill(b"x").unwrap();
    assert_eq!(fetch(&cache, "a", b"y"), (b"x".to_vec(), false));
}

#[test]
fn an_entry_of_format_1_opens() {
    let (_folder, cache) = cache(1 << 30);
    fetch(&cache, "a", b"to be replaced");
    fs::write(cache.entry(key("a")), include_bytes!("../../tests/stored/cache_1.compiled")).unwrap();
    assert_eq!(fetch(&cache, "a", b"made again"), (b"stored".to_vec(), false));
}
