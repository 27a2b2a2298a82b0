// What src/platform/windows promises. The libraries to be found are copies of the mock driver, under other names.
#include <windows.h>

#include <filesystem>

#include "platform/environment.hpp"
#include "platform/shared_library.hpp"
#include "program/sample_programs.hpp"

namespace opgraft::platform {
namespace {

namespace fs = std::filesystem;
using samples::FailsWith;

fs::path plant(const fs::path& file) {
  const fs::path path = fs::absolute(file);
  fs::create_directories(path.parent_path());
  fs::copy_file("nvcuda.dll", path);
  return path;
}

void set_path(const std::wstring& entries) { SetEnvironmentVariableW(L"PATH", entries.c_str()); }

TEST(WindowsLibraries, TheCurrentFolderIsNeverSearched) {
  plant("current/planted.dll");
  plant("current/below/planted.dll");
  const fs::path start = fs::current_path();
  fs::current_path("current");
  set_path(LR"(.;;below;.\below;Z:below)");
  EXPECT_FALSE(SharedLibrary::of_system("planted.dll"));
  EXPECT_FALSE(SharedLibrary::installed("planted.dll"));
  EXPECT_NE(LoadLibraryW(L"planted.dll"), nullptr) << "the standard search does find it";
  fs::current_path(start);
}

TEST(WindowsLibraries, AnInstalledOneIsFoundAlongThePathButADriverIsNot) {
  set_path(LR"(C:\absent;")" + plant(L"NVIDIA \u5de5\u5177/on_path.dll").parent_path().native() + L'"');
  EXPECT_FALSE(SharedLibrary::loaded("on_path.dll"));
  EXPECT_FALSE(SharedLibrary::of_system("on_path.dll"));
  EXPECT_NE(SharedLibrary::installed("on_path.dll").value().find<void>("cuInit"), nullptr);
  EXPECT_TRUE(SharedLibrary::loaded("on_path.dll"));
}

TEST(WindowsLibraries, AnInstalledOneIsFoundBesideTheProgramButADriverIsNot) {
  plant("beside.dll");
  EXPECT_FALSE(SharedLibrary::of_system("beside.dll"));
  EXPECT_TRUE(SharedLibrary::installed("beside.dll"));
}

TEST(WindowsLibraries, OneOpenedByPathIsUnloadedOnlyIfAsked) {
  { const SharedLibrary opened(plant(L"\u03b1/brief.dll"), SharedLibrary::Unload::WhenUnused); }
  { const SharedLibrary opened(plant(L"\u03b1/lasting.dll"), SharedLibrary::Unload::Never); }
  EXPECT_FALSE(SharedLibrary::loaded("brief.dll"));
  EXPECT_THAT([] { (void)SharedLibrary::loaded("lasting.dll").value().symbol<void>("absent"); }, FailsWith("absent"));
  EXPECT_THAT([] { SharedLibrary(L"\u03b1/absent.dll", SharedLibrary::Unload::Never); },
              FailsWith("\u03b1/absent.dll"));
}

TEST(WindowsEnvironment, IsReadAsTheHostLeftIt) {
  EXPECT_EQ(environment_variable("OPGRAFT_PROBE"), std::nullopt);
  SetEnvironmentVariableW(L"OPGRAFT_PROBE", L"");
  EXPECT_EQ(environment_variable("OPGRAFT_PROBE"), "");
  SetEnvironmentVariableW(L"OPGRAFT_PROBE", L"C:\\\u5de5\u5177");
  EXPECT_EQ(environment_variable("OPGRAFT_PROBE"), "C:\\\u5de5\u5177");
  EXPECT_EQ(environment_path("OPGRAFT_PROBE").value().native(), L"C:\\\u5de5\u5177");
}

}  // namespace
}  // namespace opgraft::platform
