#include "coordinator/core/objects/lost_objects.h"

#include <algorithm>
#include <iterator>

namespace sluice::core {

void LostObjects::restore(LostPage page) {
  const PageId id{page.loss, page.number};
  last_page_ = std::max(last_page_, page.number);
  std::erase_if(page.objects, [&](const ObjectInfo& object) { return !index(object, id); });
  if (!page.objects.empty()) pages_[id] = std::move(page.objects);
}

void LostObjects::add(LossId loss, const std::vector<ObjectInfo>& objects) {
  for (auto next = objects.begin(); next != objects.end();) {
    const PageId id{loss, ++last_page_};
    std::vector<ObjectInfo>& page = pages_[id];
    for (; next != objects.end() && page.size() < LostPage::kMostObjects; ++next) {
      if (index(*next, id)) page.push_back(*next);
    }
    remember(id);
  }
}

std::set<LossId> LostObjects::remove(const std::vector<std::string>& keys) {
  std::set<PageId> changed;
  for (const std::string& key : keys) {
    const auto found = page_of_.find(key);
    if (found == page_of_.end()) continue;
    const PageId id = found->second;
    std::vector<ObjectInfo>& page = pages_.at(id);
    const auto object = std::ranges::find(page, key, &ObjectInfo::key);
    unindex(*object, id.first);
    page.erase(object);
    changed.insert(id);
  }
  std::set<LossId> losses;
  for (const PageId& id : changed) {
    losses.insert(id.first);
    remember(id);
  }
  return losses;
}

std::vector<ObjectInfo> LostObjects::take(LossId loss) {
  std::vector<ObjectInfo> objects;
  for (auto next = pages_.lower_bound({loss, 0});
       next != pages_.end() && next->first.first == loss;) {
    std::ranges::move(take_page(next++), std::back_inserter(objects));
  }
  return objects;
}

std::pair<LossId, Amount> LostObjects::evict() {
  const LossId loss = pages_.begin()->first.first;
  Amount evicted;
  for (const ObjectInfo& object : take_page(pages_.begin())) evicted += {object.size, 1};
  return {loss, evicted};
}

Amount LostObjects::amount(LossId loss) const {
  const auto found = amounts_.find(loss);
  return found == amounts_.end() ? Amount{} : found->second;
}

std::vector<std::string> LostObjects::keys(LossId loss, std::size_t limit) const {
  std::vector<std::string> keys;
  for (auto page = pages_.lower_bound({loss, 0}); page != pages_.end() && page->first.first == loss;
       ++page) {
    for (const ObjectInfo& object : page->second) {
      if (keys.size() == limit) return keys;
      keys.push_back(object.key);
    }
  }
  return keys;
}

std::vector<ObjectInfo> LostObjects::slice(std::size_t first, std::size_t limit) const {
  std::vector<ObjectInfo> objects;
  for (const auto& [id, page] : pages_) {
    for (std::size_t i = first; i < page.size() && objects.size() < limit; ++i) {
      objects.push_back(page[i]);
    }
    first -= std::min(first, page.size());
  }
  return objects;
}

bool LostObjects::index(const ObjectInfo& object, const PageId& page) {
  if (!page_of_.try_emplace(object.key, page).second) return false;
  key_bytes_ += object.key.size();
  amounts_[page.first] += {object.size, 1};
  return true;
}

void LostObjects::unindex(const ObjectInfo& object, LossId loss) {
  page_of_.erase(object.key);
  key_bytes_ -= object.key.size();
  Amount& amount = amounts_.at(loss);
  amount.bytes -= object.size;
  if (--amount.objects == 0) amounts_.erase(loss);
}

std::vector<ObjectInfo> LostObjects::take_page(Pages::iterator page) {
  const PageId id = page->first;
  std::vector<ObjectInfo> objects = std::exchange(page->second, {});
  for (const ObjectInfo& object : objects) unindex(object, id.first);
  remember(id);
  return objects;
}

void LostObjects::remember(const PageId& id) {
  const auto page = pages_.find(id);
  context_.issue(RememberLostPage{{id.first, id.second, page->second}});
  if (page->second.empty()) pages_.erase(page);
}

}  // namespace sluice::core
