// The steps of a long call, and the windows through which they pass its data.
//
// Each stripe has a slot for every member in each half of a window. In a step, a member fills slots
// of its own outbox, sets its flag at the other members, and waits for theirs. Steps alternate
// between the halves, so a member fills a slot again only once its readers have begun the next
// step. The sync round of the next call covers the last step.
//
// Within a P2P domain the outbox is in device memory, and the members read each other's. Between
// domains the proxy puts its slots to the receivers' inboxes. Those and that outbox are in device
// memory if every PE has GPUDirect, and otherwise in host memory. The two kinds of step are counted
// apart.
#ifndef WARPRAIL_COLLECTIVE_WINDOW_CUH
#define WARPRAIL_COLLECTIVE_WINDOW_CUH

#include <warprail/collective/call.cuh>
#include <warprail/collective/sync.cuh>

namespace warprail {
namespace detail {

/// Unless it says otherwise, a bool result is the same in all threads of the group, and says
/// whether the call goes on. With kSimple, which is as for SyncRound, all is inlined.
template <class Scope, bool kSimple>
class Windows {
 public:
  WARPRAIL_INLINE explicit Windows(SyncRound<Scope, kSimple>& its_sync)
      : sync(its_sync), own(its_sync.member(its_sync.me())) {
    unsigned bytes = load_settled(&state()->window_bytes);
    const unsigned network = load_settled(&state()->network_window_bytes);
    if (has_network() && (network < bytes || sync.team.domains == sync.size())) bytes = network;
    slot_bytes = bytes / (sync.caller.stripes * sync.size());
    slot_bytes &= slot_bytes < 256 ? ~31u : ~255u;
  }

  SyncRound<Scope, kSimple>& sync;
  const Member own;
  unsigned slot_bytes;

  WARPRAIL_INLINE bool has_network() const { return !kSimple && sync.team.domains > 1; }
  WARPRAIL_INLINE bool has_neighbours() const { return domain_size() > 1; }
  WARPRAIL_INLINE unsigned domain_size() const { return kSimple ? sync.size() : own.domain_size(); }

  /// The member at that place of this domain.
  WARPRAIL_INLINE unsigned neighbour(unsigned place) const {
    return kSimple ? place : sync.ordered(own.domain_start() + place);
  }

  /// A slot of the outbox that the next step within the domain shows.
  WARPRAIL_INLINE u64 outbox(unsigned slot) const { return device_slot(domain_steps_ + 1, slot); }

  /// A slot of the outbox that a mapped member has shown in the last step.
  WARPRAIL_INLINE u64 shown_by(unsigned member, unsigned slot) const {
    return sync.view(sync.member(member), device_slot(domain_steps_, slot));
  }

  /// A slot of the outbox of the next network step, or with `ago` 1 of the last.
  WARPRAIL_INLINE u64 network_outbox(unsigned slot, unsigned ago = 0) const {
    return network_slot((network_steps_ + 1 - ago) % 2, slot);
  }

  /// What a member has sent in the last network step.
  WARPRAIL_INLINE u64 sent_by(unsigned member) const {
    return network_slot(2 + network_steps_ % 2, member);
  }

  /// A step of the members of this domain. It is also a barrier of the group.
  WARPRAIL_INLINE bool domain_step() {
    return inline_if<kSimple>([&]() -> bool {
      const u64 flags = sync.part(state()->flags_at), mark = flag(++domain_steps_);
      set_domain_flags(flags, mark);
      WARPRAIL_ROLLED
      for (unsigned i = Scope::rank(); i < domain_size(); i += Scope::size()) {
        await_flag(flags, mark, neighbour(i));
      }
      return goes_on();
    });
  }

  /// The first domain_step() of a simple team's call, with a brief wait. If any thread gives false,
  /// the group must make that step anew.
  WARPRAIL_INLINE bool attempt_first_step() {
    const u64 flags = sync.part(state()->flags_at), mark = flag(1);
    set_domain_flags(flags, mark);
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < sync.size(); i += Scope::size()) {
      const u64* word = reinterpret_cast<const u64*>(flag_of(flags, mark, i));
      if (!poll_briefly([&] { return load_acquire(word) == mark; })) return false;
    }
    return true;
  }

  /// A step with the members of all other domains. message(member) gives the range of the outbox to
  /// send to each, which may be empty. It is also a barrier of the group.
  template <class Message>
  WARPRAIL_INLINE bool network_step(Message message) {
    const u64 mark = flag(network_steps_ + 1), base = sync.ctx.host_heap.base;
    const u64 flags = sync.host_part(state()->network_flags_at);
    Scope::any(false);
    WARPRAIL_ROLLED
    for (unsigned i = 1 + Scope::rank(); i < sync.size(); i += Scope::size()) {
      const Member other = sync.member(sync.above(i));
      if (other.mapped()) continue;
      const Range range = message(sync.above(i));
      const Extras put{
          {}, address_of(network_slot(2 + mark % 2, sync.me())), address_of(range.at), range.bytes};
      sync.post(other.pe(), {}, flag_of(flags, mark, sync.me()) - base, mark, put);
    }
    return await_network(flags, flag(++network_steps_));
  }

 private:
  WARPRAIL_INLINE warprail_team_state* state() const { return sync.state(); }

  WARPRAIL_INLINE u64 offset_of(unsigned slot) const {
    return u64{sync.caller.stripe * sync.size() + slot} * slot_bytes;
  }

  WARPRAIL_INLINE u64 device_slot(unsigned step, unsigned slot) const {
    const u64 half = step % 2 * load_settled(&state()->window_bytes);
    return sync.part(state()->window_at) + half + offset_of(slot);
  }

  WARPRAIL_INLINE u64 network_slot(u64 quarter, unsigned slot) const {
    const u64 start = quarter * load_settled(&state()->network_window_bytes);
    const unsigned at = load_settled(&state()->network_window_at);
    const u64 area = at & WARPRAIL_IN_DEVICE_AREA ? to_u64(state()) : to_u64(sync.host_state());
    return area + at % WARPRAIL_IN_DEVICE_AREA + start + offset_of(slot);
  }

  /// The heap address of a place in the network's windows.
  WARPRAIL_INLINE Address address_of(u64 place) const {
    const bool on_device =
        (load_settled(&state()->network_window_at) & WARPRAIL_IN_DEVICE_AREA) != 0;
    return on_device ? (place - sync.ctx.device_heap.base) | kDeviceBit
                     : place - sync.ctx.host_heap.base;
  }

  /// The value of a flag in that step of the call. Its lowest bit is the step's.
  WARPRAIL_INLINE u64 flag(unsigned step) const { return sync.round << 20 | (step & 0xfffff); }

  WARPRAIL_INLINE u64 flag_of(u64 flags, u64 mark, unsigned member) const {
    return flags + 8 * ((2 * sync.caller.stripe + mark % 2) * sync.size() + member);
  }

  /// Releases the group's stores, and sets this member's flag at each member of its domain.
  WARPRAIL_INLINE void set_domain_flags(u64 flags, u64 mark) const {
    const auto word_at = [&](unsigned place) {
      return sync.view(sync.member(neighbour(place)), flag_of(flags, mark, sync.me()));
    };
    // These loads travel while the rest of the group finishes its stores.
    const bool sets = Scope::rank() < domain_size(), one_gpu = sets && sync.is_on_one_gpu();
    const u64 first_word = sets ? word_at(Scope::rank()) : 0;
    Scope::any(false);
    WARPRAIL_ROLLED
    for (unsigned i = Scope::rank(); i < domain_size(); i += Scope::size()) {
      if (i == Scope::rank()) sync.release_to_domain(one_gpu);
      write<kHeapSide, 8>(i == Scope::rank() ? first_word : word_at(i), {mark, 0});
    }
  }

  WARPRAIL_INLINE void await_flag(u64 flags, u64 mark, unsigned member) {
    const u64* word = reinterpret_cast<const u64*>(flag_of(flags, mark, member));
    if (sync.status != WARPRAIL_OK) return;
    sync.await([&] { return load_acquire(word) == mark ? nullptr : word; }, ~0ull, mark, member,
               false);
  }

  WARPRAIL_INLINE bool await_network(u64 flags, u64 mark) {
    return inline_if<kSimple>([&]() -> bool {
      WARPRAIL_ROLLED
      for (unsigned i = 1 + Scope::rank(); i < sync.size(); i += Scope::size()) {
        if (!sync.member(sync.below(i)).mapped()) await_flag(flags, mark, sync.below(i));
      }
      return goes_on();
    });
  }

  WARPRAIL_INLINE bool goes_on() {
    sync.status = group_status<Scope>(sync.status);
    return sync.status == WARPRAIL_OK;
  }

  unsigned domain_steps_ = 0, network_steps_ = 0;
};

}  // namespace detail
}  // namespace warprail

#endif
