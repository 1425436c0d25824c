//! The page cache keeps what is in use, grows only for scattered keys, and gives memory back.

use std::ops::Range;

use stowlog_pager::{Access, PageCache, PageKey};

const PAGE_BYTES: usize = 4096;
const BASE_BYTES: usize = 64 * PAGE_BYTES;

fn key(page: u64) -> PageKey {
    PageKey { file: 0, page }
}

fn fill(cache: &PageCache, pages: Range<u64>, access: Access) {
    pages.for_each(|page| drop(cache.insert(key(page), 0, &[page as u8; PAGE_BYTES], access)));
}

fn holds(cache: &PageCache, page: u64) -> bool {
    cache.get(key(page), 0, Access::Sequential).is_some_and(|found| found == [page as u8; PAGE_BYTES][..])
}

#[test]
fn a_page_in_use_outlasts_a_scan() {
    let cache = PageCache::growing(BASE_BYTES, BASE_BYTES);
    for page in 0..1000 {
        fill(&cache, page..page + 1, Access::Sequential);
        assert!(holds(&cache, 0));
        assert!(cache.used_bytes() <= BASE_BYTES);
    }
    assert!(!holds(&cache, 1));
}

#[test]
fn a_rewritten_page_replaces_the_old_one() {
    let cache = PageCache::new(BASE_BYTES);
    cache.insert(key(7), 1, b"old", Access::Sequential);
    cache.insert(key(7), 2, b"new", Access::Sequential);
    assert_eq!(cache.get(key(7), 1, Access::Sequential), None);
    assert_eq!(cache.get(key(7), 2, Access::Sequential), Some("new".into()));
    cache.remove(key(7));
    assert_eq!(cache.used_bytes(), 0);
}

#[test]
fn scattered_pages_take_a_loan_until_it_ends() {
    let cache = PageCache::growing(BASE_BYTES, BASE_BYTES);
    let loan = cache.lend(BASE_BYTES);
    fill(&cache, 0..192, Access::Scattered);
    assert!((0..192).all(|page| holds(&cache, page)));
    fill(&cache, 192..400, Access::Scattered);
    assert_eq!(cache.used_bytes(), 3 * BASE_BYTES);
    drop(loan);
    assert_eq!(cache.used_bytes(), 2 * BASE_BYTES);
}

#[test]
fn a_few_lasting_pages_pin_little() {
    let cache = PageCache::new(16 * BASE_BYTES);
    for page in 0..2000 {
        fill(&cache, page..page + 1, Access::Sequential);
        if page % 100 != 1 && page > 0 {
            cache.remove(key(page - 1));
        }
    }
    assert!(cache.used_bytes() <= 6 * BASE_BYTES);
    assert!((0..2000).step_by(100).all(|page| holds(&cache, page)));
}

#[test]
fn holes_are_closed_before_a_page_has_to_go() {
    let cache = PageCache::new(BASE_BYTES);
    fill(&cache, 0..40, Access::Sequential);
    (0..500).for_each(|round| fill(&cache, round % 4..round % 4 + 1, Access::Sequential));
    for round in 0..20 {
        (round % 2..40).step_by(2).take(15).for_each(|page| fill(&cache, page..page + 1, Access::Sequential));
        assert!(cache.used_bytes() <= BASE_BYTES);
    }
    assert!((0..40).all(|page| holds(&cache, page)));
}
