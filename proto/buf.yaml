version: v2
lint:
  use: [STANDARD, COMMENT_MESSAGE, COMMENT_ENUM, COMMENT_RPC, COMMENT_SERVICE]
  # The folder is named for the Python package that holds the generated code.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]
