// What a hop from a site reads. LINK_REALS is the link format, and ON_BOUNDARY says that neighbours may lie
// on other ranks. STREAM_LINKS keeps links that are too large for the cache from displacing what is not.
#include "geometry.h"
#include "matrices.h"

struct Neighbour {
  Index index;  // in the field, or in the halo if it is remote
  Index link_index;
  bool remote;
};

template <int Mu, int Step> LQCD_FN Neighbour neighbour_of(const Args& a, const Site& site) {
  const Index index = site.neighbour(Mu, Step);
#if ON_BOUNDARY
  const bool remote = (a.face_sites[Mu] > 0) & site.on_face(Mu, Step);
  const Index place = site.in_face(Mu);
  return {remote ? place : index, Step > 0 ? site.index : remote ? a.first_remote_link + place : index, remote};
#else
  return {index, Step > 0 ? site.index : index, false};
#endif
}

LQCD_FN Numbers<Real<Store>, 18> link_of(const Args& a, int mu, int step, Index link_index) {
  const char* links = step > 0 ? a.links_here : a.links_there;
  return load_link<Store, LINK_REALS, STREAM_LINKS>(
      links + 4ll * LINK_WORDS<Store, LINK_REALS> * a.link_count * mu, link_index);
}
