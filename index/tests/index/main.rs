//! The promises of the index, one to a file. They share one binary, which keeps the build quick.

mod commits_survive_crashes;
mod damage_is_reported;
mod forged_pages_never_panic;
mod full_disk_does_no_harm;
mod matches_a_map;
mod pages_stay_well_filled;
mod previews_hold_still;
mod size_levels_off;
mod space_is_given_back;
mod support;
mod versions_are_exact;
mod works_on_real_files;
