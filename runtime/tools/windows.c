/* system.h on Windows, whose narrow functions cannot spell every name. */
#include "tool.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <stdlib.h>

typedef struct {
    wchar_t text[4096];
} wide_path;

/* One that is too long becomes empty, which names nothing. */
static const wchar_t *widen(const char *path, wide_path *wide) {
    int capacity = (int)(sizeof wide->text / sizeof *wide->text);
    return MultiByteToWideChar(CP_UTF8, 0, path, -1, wide->text, capacity) ? wide->text : L"";
}

static char *narrow(const wchar_t *wide) {
    int bytes = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *result = resize(NULL, (size_t)bytes, 1);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, result, bytes, NULL, NULL);
    return result;
}

strings start_program(int argc, char **argv) {
    (void)argv;
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &argc);
    strings arguments = {0};
    for (int i = 1; wide && i < argc; i++) append(&arguments, narrow(wide[i]));
    return arguments;
}

bool input_is_terminal(void) { return _isatty(_fileno(stdin)); }
long process_number(void) { return (long)GetCurrentProcessId(); }

double seconds_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Not from stat, which gives every file the same number. */
file_facts facts_of(const char *path) {
    wide_path wide;
    HANDLE file = CreateFileW(widen(path, &wide), 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                              NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE) return (file_facts){.exists = false};
    BY_HANDLE_FILE_INFORMATION about = {0};
    bool on_disk = GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &about);
    CloseHandle(file);
    return (file_facts){.exists = true,
                        .regular = on_disk && !(about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY),
                        .bytes = (uint64_t)about.nFileSizeHigh << 32 | about.nFileSizeLow,
                        .device = about.dwVolumeSerialNumber,
                        .number = (uint64_t)about.nFileIndexHigh << 32 | about.nFileIndexLow};
}

FILE *open_file(const char *path, bool writing) {
    wide_path wide;
    return _wfopen(widen(path, &wide), writing ? L"wb" : L"rb");
}

bool replace_file(const char *from, const char *to) {
    wide_path source, target;
    if (MoveFileExW(widen(from, &source), widen(to, &target), MOVEFILE_REPLACE_EXISTING)) return true;
    errno = EACCES;
    return false;
}

void remove_file(const char *path) {
    wide_path wide;
    DeleteFileW(widen(path, &wide));
}

bool list_folder(const char *path, strings *names) {
    wide_path wide;
    WIN32_FIND_DATAW entry;
    char *everything = text("%s/*", path);
    HANDLE search = FindFirstFileW(widen(everything, &wide), &entry);
    free(everything);
    errno = ENOENT;
    if (search == INVALID_HANDLE_VALUE) return false;
    do append(names, narrow(entry.cFileName));
    while (FindNextFileW(search, &entry));
    FindClose(search);
    return true;
}
#endif
