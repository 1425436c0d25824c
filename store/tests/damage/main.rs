//! Damage is found, costs no more than it must, and can be repaired.

mod a_flipped_bit_is_harmless_or_reported;
mod fixture;
mod repair_salvages_what_is_intact;
mod repair_survives_interruption;
mod the_scrub_finds_rot;
mod uncertain_state_is_refused;
mod unreadable_blocks_are_damage;
mod verify_passes_a_sound_store;
