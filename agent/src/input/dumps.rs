//! Takes in what V8 has printed of its code, alone or to go with a recording of the same run.

use foldhash::HashMap;

use crate::profile::Profile;
use crate::v8::print_code::Printed;

/// Adds each piece of `printed` as the listing of the profile's code at its address, or else as code
/// of its own. Returns how many are the profile's.
pub(super) fn add(profile: &mut Profile, printed: Vec<Printed>) -> usize {
    let mut known: HashMap<_, Vec<_>> = HashMap::default();
    for (id, code) in profile.code.iter().filter(|(_, code)| code.library.is_none()) {
        known.entry((code.address, code.size)).or_default().push(id);
    }
    let (alone, mut joined) = (profile.samples.is_empty(), 0);
    for printed in printed {
        let mut candidates =
            known.get(&(printed.address, printed.size)).into_iter().flatten().copied();
        let own =
            candidates.find(|&id| printed.may_be(&profile.functions[profile.code[id].function]));
        joined += usize::from(own.is_some());
        let Some(id) = own
            .or_else(|| alone.then(|| printed.code(profile)).map(|code| profile.code.intern(code)))
        else {
            continue;
        };
        let mut listing = printed.listing(profile, &profile.code[id]);
        // The heap knows which function each position is in, and the dump does not.
        if let Some(recorded) =
            profile.listings.swap_remove(&id).filter(|recorded| !recorded.source.is_empty())
        {
            (listing.places, listing.source) = (recorded.places, recorded.source);
        }
        profile.listings.insert(id, listing);
    }
    joined
}
